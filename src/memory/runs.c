/* Intersects runs with a range. */
#include "memory/runs.h"

/* The first run that ends after `start`, if there are that many. */
static size_t first_run(const shc_runs *runs, size_t start)
{
    size_t first_end = runs->first + runs->bytes;
    return start < first_end ? 0 : (start - first_end) / runs->stride + 1;
}

static bool begins_before(const shc_runs *runs, size_t run, size_t end)
{
    return run < runs->count && runs->first + run * runs->stride < end;
}

bool shc_runs_touch(const shc_runs *runs, size_t start, size_t end)
{
    return start < end && runs->bytes > 0 && begins_before(runs, first_run(runs, start), end);
}

size_t shc_runs_copy(const shc_runs *runs, void (*copy)(void *, const void *, size_t),
                     const char *data, size_t start, size_t end)
{
    size_t copied = 0;
    for (size_t run = first_run(runs, start); begins_before(runs, run, end); run++) {
        size_t run_start = runs->first + run * runs->stride;
        size_t from = shc_max(run_start, start);
        size_t bytes = shc_min(run_start + runs->bytes, end) - from;
        copy(runs->destination + run * runs->destination_stride + (from - run_start),
             data + (from - start), bytes);
        copied += bytes;
    }
    return copied;
}
