/* Proves, with no processes, that a plan's schedules are right under every timing.
 *
 * It follows one wave of every rank, as schedule.h defines it. That proves all waves: they run the
 * same steps on slices that do not overlap, lanes share nothing, and a wave is shown to leave its
 * lane's channels empty and its cells free for the next. The proof holds in place and out of
 * place, whichever buffers are lent. */
#ifndef SHC_SCHEDULE_VERIFY_H
#define SHC_SCHEDULE_VERIFY_H

#include "schedule/plan.h"

/* Time and memory grow with the square of the ranks. */
#define SHC_VERIFY_MOST_RANKS 4096

typedef struct shc_claim {
    const shc_placement *placement;
    shc_task task;
    shc_plan plan;
    int root; /* where there is one */
    /* NULL for the plan's own algorithm. The verifier frees each schedule. */
    shc_status (*build)(const struct shc_claim *claim, int rank, shc_schedule **schedule);
} shc_claim;

/* Counted in the units of shc_load: messages in one wave, and bytes for each element of a block.
 * Each figure is the largest of any rank, NIC, NUMA node or host, unless it says "all". */
typedef struct shc_traffic {
    int cells;
    int local_messages;
    int network_messages;
    int host_entries; /* pairs of ranks through which data enters one host */
    size_t all_steps;
    size_t all_messages;
    double nic_bytes;
    double numa_bytes;
    double memory_bytes;
    double host_bytes; /* into or out of one host, whichever is more */
    double all_network_bytes;
} shc_traffic;

typedef struct shc_proof {
    shc_traffic traffic;
    int most_roundings; /* to 16 bits, on any input's way to an output */
    /* A hash of the order of additions if that is the same for every block, and otherwise 0. */
    uint64_t order;
} shc_proof;

/* A claim that does not hold gives SHC_ERR_DEADLOCK, SHC_ERR_MISMATCH for a send and a receive
 * that do not agree, or SHC_ERR_INTERNAL. The error names the rank and the step. */
SHC_PRIVATE shc_status shc_verify(const shc_claim *claim, shc_proof *proof);

#endif
