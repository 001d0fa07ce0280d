/* How far this process is from its own limits. It is for what must be known before a call into a
 * library that ends the process when it meets one. */
#ifndef SHC_BASE_HEADROOM_H
#define SHC_BASE_HEADROOM_H

#include "base/util.h"

/* Whether that many more descriptors could be opened now. It opens none. */
bool shc_has_spare_descriptors(int count);

/* Whether `ulimit -v` leaves that much to be mapped. */
bool shc_has_spare_address_space(size_t bytes);

#endif
