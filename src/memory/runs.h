/* A part of some bytes, in runs at equal distances, and where those are to go. It describes a whole
 * buffer, or a slice of a tensor along any one dimension. */
#ifndef SHC_MEMORY_RUNS_H
#define SHC_MEMORY_RUNS_H

#include "memory/device.h"

/* Run i is `bytes` from first + i * stride, and lands at destination + i * destination_stride. */
typedef struct shc_runs {
    size_t count;
    size_t bytes;
    size_t first;
    size_t stride; /* at least `bytes`, and not 0 */
    char *destination;
    size_t destination_stride;
} shc_runs;

static inline shc_runs shc_one_run(char *destination, size_t bytes)
{
    return (shc_runs){.count = 1, .bytes = bytes, .stride = bytes, .destination = destination};
}

/* Whether any run has any of bytes [start, end). */
bool shc_runs_touch(const shc_runs *runs, size_t start, size_t end);

/* Copies what the runs have of bytes [start, end), which are at `data`. Returns how many. */
size_t shc_runs_copy(const shc_runs *runs, const shc_device *device, bool is_far, const char *data,
                     size_t start, size_t end);

#endif
