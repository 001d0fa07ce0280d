/* What a communicator costs one of its ranks, worked out from that rank's real schedules. */
#ifndef SHC_ENGINE_FOOTPRINT_H
#define SHC_ENGINE_FOOTPRINT_H

#include "schedule/plan.h"

/* Once the rank has made every collective, by every algorithm that its settings let compete. */
typedef struct shc_footprint {
    int peers;             /* on other hosts, with every rank as the root of a broadcast */
    size_t shared_bytes;   /* its lanes' scratch and its channels */
    size_t table_bytes;    /* what it knows of all ranks; a transport's own is not counted */
    size_t schedule_bytes; /* with only rank 0 as a root */
} shc_footprint;

SHC_PRIVATE shc_status shc_footprint_of(const shc_placement *placement,
                                        const shc_settings *settings, int rank,
                                        shc_footprint *footprint);

/* All its memory. That needs only one root, and so is quick in a large job too. */
SHC_PRIVATE shc_status shc_footprint_bytes(const shc_placement *placement,
                                           const shc_settings *settings, int rank, size_t *bytes);

/* The blocks that a rank sends to other hosts in one collective, by their form. */
typedef struct shc_exports {
    size_t blocks[SHC_FORM_END];
} shc_exports;

SHC_PRIVATE shc_status shc_footprint_exports(const shc_placement *placement, shc_algorithm_id id,
                                             shc_collective collective, int rank,
                                             shc_exports *exports);

#endif
