/* Public structs that begin with their own size. A caller built against an older header passes a
 * shorter one, and one built against a newer header a longer one. */
#ifndef SHC_BASE_SIZED_H
#define SHC_BASE_SIZED_H

#include "base/util.h"

/* Copies the caller's struct over `ours`, which holds the defaults. `theirs` may be NULL. Fields
 * that this version does not know must be zero. `name` is the argument's, for errors. */
SHC_PRIVATE shc_status shc_sized_read(void *ours, size_t our_bytes, const void *theirs,
                                      const char *name);

/* Fills as much of the caller's struct as both sides know, and leaves its size alone. */
shc_status shc_sized_write(void *theirs, const void *ours, size_t our_bytes, const char *name);

#endif
