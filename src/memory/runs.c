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

/* How many runs from this one on lie wholly within the range. */
static size_t count_whole(const shc_runs *runs, size_t run, size_t start, size_t end)
{
    size_t run_start = runs->first + run * runs->stride;
    if (run_start < start || end - run_start < runs->bytes) {
        return 0;
    }
    return shc_min((end - run_start - runs->bytes) / runs->stride + 1, runs->count - run);
}

size_t shc_runs_copy(const shc_runs *runs, const shc_device *device, bool is_far, const char *data,
                     size_t start, size_t end)
{
    size_t copied = 0;
    for (size_t run = first_run(runs, start); begins_before(runs, run, end);) {
        size_t run_start = runs->first + run * runs->stride;
        size_t from = shc_max(run_start, start);
        shc_rows rows = {.to = runs->destination + run * runs->destination_stride +
                               (from - run_start),
                         .to_stride = runs->destination_stride,
                         .from = data + (from - start),
                         .from_stride = runs->stride,
                         .bytes = shc_min(run_start + runs->bytes, end) - from,
                         .count = shc_max(count_whole(runs, run, start, end), 1)};
        if (rows.count == 1) {
            device->ops->copy(device, rows.to, rows.from, rows.bytes, is_far);
        } else {
            device->ops->copy_rows(device, &rows, is_far);
        }
        copied += rows.count * rows.bytes;
        run += rows.count;
    }
    return copied;
}
