/* One collective of one size, as either side makes it on the same buffers. */
#ifndef SHC_TOOLS_BENCH_CALL_H
#define SHC_TOOLS_BENCH_CALL_H

#include "bench/contest.h"
#include "bench/pattern.h"
#include "schedule/schedule.h"

/* Part of the whole unsharded buffer. */
typedef struct call_region {
    unsigned char *data;
    size_t first;
    size_t elements;
} call_region;

typedef struct bench_call {
    const contest *match;
    shc_comm *comm; /* of shardcoll's side: the job's, or one with a forced algorithm */
    shc_collective collective;
    bool in_place;
    bool is_copy; /* each rank only fills its output from its own input, for the machine's limit */
    size_t elements; /* of the whole unsharded buffer */
    call_region input;
    call_region output;
} bench_call;

/* The largest call of at most `bytes`, or else the smallest. It has no buffers yet. */
bench_call call_describe(const contest *match, shc_collective collective, bool in_place,
                         size_t bytes);

size_t call_bytes(const bench_call *call);

/* The memory that call_place() needs: the input and the output, each on a page boundary. */
size_t call_memory_bytes(const bench_call *call);
void call_place(bench_call *call, unsigned char *memory);

/* The rest are collective. */
void call_repeat(const bench_call *call, side_id side, size_t times);

/* Makes the call once with the values of `step`, into a poisoned output. Returns the wrong
 * elements of all ranks. */
uint64_t call_check(const bench_call *call, side_id side, uint64_t step);

#endif
