/* Does to a real record all that the engine does for a call, in a loop. */
#include "bench/recording.h"

#include <stdlib.h>

#include "base/domain.h"
#include "base/error.h"
#include "diag/recorder/recorder.h"

enum {
    ROUNDS = 11,
    CALLS = 100000
};

static double time_calls(shc_recorder *recorder, shc_comm_entry *comm, bool starts_at_once)
{
    shc_signature call = {.kind = SHC_CALL_REDUCE_SCATTER, .dtype = SHC_BF16, .label = "h.7.mlp"};
    uint64_t start_ns = shc_now_ns();
    for (int i = 0; i < CALLS; i++) {
        /* The digest is not the recorder's work: it travels with the data in any case. */
        call.sequence = comm->tally.posted + 1;
        uint64_t number = shc_recorder_post(recorder, comm, &call, call.sequence,
                                            shc_recorder_site(recorder), starts_at_once);
        shc_recorder_start(recorder, number);
        shc_recorder_end(recorder, comm, number);
    }
    return shc_seconds(shc_now_ns() - start_ns) / CALLS;
}

static double time_clock(void)
{
    uint64_t start_ns = shc_now_ns();
    uint64_t end_ns = start_ns;
    for (int i = 0; i < CALLS; i++) {
        end_ns = shc_now_ns();
    }
    return shc_seconds(end_ns - start_ns) / CALLS;
}

static int ascending(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median(double *values)
{
    qsort(values, ROUNDS, sizeof *values, ascending);
    return values[ROUNDS / 2];
}

shc_status recording_measure(recording_cost *cost)
{
    shc_settings settings;
    shc_identity identity = {0};
    shc_recorder *recorder;
    SHC_TRY(shc_settings_load(&settings));
    SHC_TRY(shc_random(&identity.job, sizeof identity.job));
    SHC_TRY(shc_recorder_open(&identity, settings.dir, &recorder));
    shc_comm_entry *comm = shc_recorder_add_comm(recorder, &(shc_comm_facts){.size = 1});
    /* A site is found in the same way whether it is this or a return address. */
    (void)shc_set_frames(&(shc_frame){__func__, "recording.c", __LINE__}, 1);

    double times[3][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        times[0][round] = time_calls(recorder, comm, true);
        times[1][round] = time_calls(recorder, comm, false);
        times[2][round] = time_clock();
    }
    *cost = (recording_cost){median(times[0]), median(times[1]), median(times[2])};
    (void)shc_set_frames(NULL, 0);
    shc_recorder_close(recorder);
    return SHC_OK;
}
