/* The all-reduce in one hop. All ranks add in rank order, so all get the bits that direct gives. */
#include "schedule/one_hop.h"

#include <stdlib.h>

#include "base/error.h"
#include "schedule/compile.h"

shc_load shc_one_hop_load(const shc_placement *placement, const double *width)
{
    int ranks = placement->ranks;
    double whole = ranks * width[SHC_FORM_INPUT];
    return (shc_load){.cells = ranks,
                      .local_hops = 1,
                      .local_messages = ranks - 1,
                      .numa_bytes = whole * placement->most_numa_pairs,
                      .memory_bytes = whole * (2 + ranks) + ranks * width[SHC_FORM_OUTPUT]};
}

static void write_steps(shc_schedule *schedule)
{
    int ranks = schedule->placement->ranks;
    shc_range all = {.first = 0, .count = ranks};
    int *inputs = shc_schedule_integers(schedule, ranks);
    if (inputs == NULL) {
        return;
    }
    /* In place, each would wait for the others to read its input before it read theirs. */
    schedule->lends_only_apart = true;
    inputs[schedule->rank] = SHC_INPUT;
    for (int distance = 1; distance < ranks; distance++) {
        int peer = (schedule->rank + distance) % ranks;
        shc_schedule_send(schedule, peer, SHC_INPUT, all);
        inputs[peer] = shc_schedule_receive(schedule, peer, SHC_FORM_INPUT, all);
    }
    shc_schedule_reduce(schedule, SHC_OUTPUT, inputs, ranks, all);
    free(inputs);
}

shc_status shc_one_hop_schedule(const shc_placement *placement, int rank, shc_schedule **result)
{
    shc_schedule *schedule;
    SHC_TRY(shc_schedule_create(placement, SHC_ALL_REDUCE, rank, 0, &schedule));
    write_steps(schedule);
    shc_status status = shc_schedule_compile(schedule, placement->ranks);
    if (status != SHC_OK) {
        shc_schedule_free(schedule);
        return status;
    }
    *result = schedule;
    return SHC_OK;
}
