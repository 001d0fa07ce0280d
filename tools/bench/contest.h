/* What both benchmarks need to compare shardcoll with MPI fairly. The ranks agree on every figure
 * through MPI, so a fault in shardcoll cannot hide itself. */
#ifndef SHC_TOOLS_BENCH_CONTEST_H
#define SHC_TOOLS_BENCH_CONTEST_H

#include "bench/baseline.h"
#include "job.h"
#include "options.h"
#include "topo/placement.h"

typedef enum side_id {
    SIDE_SHARDCOLL,
    SIDE_MPI,
    SIDE_COUNT
} side_id;

extern const char *const side_keys[SIDE_COUNT + 1]; /* in options and JSON; NULL-terminated */
extern const char *const side_titles[SIDE_COUNT];   /* for people */

/* The options that both benchmarks have. */
typedef struct contest_options {
    shc_dtype dtype;
    int only; /* a side_id, or SIDE_COUNT for both */
    bool json;
} contest_options;

typedef struct contest {
    contest_options options;
    mpi_job job;
    const shc_placement *placement;
    baseline_arithmetic arithmetic;
    bool malloc_is_tuned;
} contest;

/* From the first rank's start to the last rank's end. */
typedef struct interval {
    double seconds;
    double sent_bytes; /* by the busiest host; NAN on one host, or if a host cannot tell */
} interval;

typedef struct stopwatch {
    side_id side;
    uint64_t start_ns;
    double sent_before_bytes;
} stopwatch;

option_row contest_only_option(contest_options *options);
option_row contest_json_option(contest_options *options);

static inline bool contest_has(const contest *match, int side)
{
    return match->options.only == SIDE_COUNT || match->options.only == side;
}

/* Starts the job. `match->options` is already set. */
void contest_start(contest *match, int thread_level, shc_op op);

/* Ends the job, and returns the exit status. */
int contest_finish(contest *match, uint64_t wrong_elements);

/* All of these are collective. */

/* Ends the job with the figures unless every host has `bytes` free for each of its ranks. */
void contest_require_memory(contest *match, double bytes, const char *what, const char *remedy);

/* Waits for all ranks in the side's own barrier. MPI's waits spin, so when ranks share cores a rank
 * that entered MPI early would slow those that are still inside shardcoll. */
void contest_meet(const contest *match, side_id side);

stopwatch contest_start_clock(const contest *match, side_id side);
interval contest_stop_clock(const contest *match, const stopwatch *watch);

/* Sorts the two kinds of figure apart. Not collective. */
interval median_interval(interval *intervals, size_t count);

/* Describes the job and the baseline's conditions. Not collective. */
void contest_print(const contest *match);
json_object *contest_document(const contest *match, const char *benchmark);

#endif
