/* Counts a rank's messages, peer by peer, in its record. */
#ifndef SHC_DIAG_FLOWS_H
#define SHC_DIAG_FLOWS_H

#include "diag/record.h"

/* The bin of a message with a tag. */
static inline unsigned shc_flow_bin(uint64_t comm_id, int tag)
{
    return ((uint16_t)(comm_id >> 32) + (unsigned)tag) % SHC_TAGGED_BINS;
}

/* Any thread may call this, and then change the counters of its own bins. If the record has no room
 * for that peer, they are counters that nobody reads. */
SHC_PRIVATE shc_flow *shc_record_flow(shc_record *record, int peer);

#endif
