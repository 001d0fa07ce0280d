/* The size sweep: its options, its results, and their report. */
#ifndef SHC_TOOLS_BENCH_SWEEP_H
#define SHC_TOOLS_BENCH_SWEEP_H

#include <string.h>

#include "bench/contest.h"
#include "schedule/schedule.h"

enum {
    SWEEP_MAX_SIZES = 64, /* each is at least twice the last */
    SWEEP_MAX_ROUNDS = 1000
};

typedef struct sweep_options {
    shc_collective collectives[SHC_CORE_COLLECTIVES];
    int collective_count;
    size_t min_bytes;
    size_t max_bytes;
    size_t factor;
    shc_op op;
    bool in_place;
    bool shared;
    bool copies;       /* a local copy takes turns too */
    size_t iterations; /* in a batch; 0 to fit `batch_ms` */
    size_t batch_ms;
    size_t rounds;
    double link_bytes_per_s;        /* 0 if unknown */
    bool forced[SHC_ALGORITHM_END]; /* the algorithms that also take turns */
} sweep_options;

typedef struct sweep_side {
    interval per_call; /* the median of the rounds */
    size_t iterations;
    uint64_t wrong;
    double predicted_seconds; /* by the cost model; not for MPI */
} sweep_side;

typedef struct sweep_row {
    size_t bytes;
    const char *algorithm;
    sweep_side sides[SIDE_COUNT];
    sweep_side forced[SHC_ALGORITHM_END];
    sweep_side copy;
} sweep_row;

typedef struct sweep_table {
    const contest *match;
    const sweep_options *options;
    shc_comm *const *forced_comms; /* by algorithm */
    shc_collective collective;
    int row_count;
    sweep_row rows[SWEEP_MAX_SIZES];
} sweep_table;

static inline bool sweep_forces_any(const sweep_options *options)
{
    return memchr(options->forced, true, sizeof options->forced) != NULL;
}

int bench_sweep(int argc, char **argv);

/* The text report comes in pieces, as the results do. */
void sweep_print_intro(const contest *match, const sweep_options *options);
void sweep_print_heading(const sweep_table *table);
void sweep_print_row(const sweep_table *table, const sweep_row *row);
void sweep_print_summary(const sweep_table *table);

void sweep_print_json(const sweep_table *tables, uint64_t wrong);

#endif
