/* Counts a rank's messages, peer by peer, in its record. */
#ifndef SHC_DIAG_FLOWS_H
#define SHC_DIAG_FLOWS_H

#include "diag/record.h"

/* Any thread may call this, and then change the counters of its own bins. If the record has no room
 * for that peer, they are counters that nobody reads. */
SHC_PRIVATE shc_flow *shc_record_flow(shc_record *record, int peer);

#endif
