/* Each trial is a vote, and a few in a row change the choice. */
#include "memory/stager.h"

enum {
    LEAST_BYTES = 4096, /* a shorter copy is over before its stores have left the core */
    TRIAL_EVERY = 128,  /* copies */
    MOST_LEAN = 2,
};

/* Streaming costs the reader something too, so it has to win clearly. Not so where ranks share
 * CPUs: the data has left the cache anyway by the time that the reader runs. */
static const double CLEAR_WIN = 1.4;

shc_staging shc_stager_choose(shc_stager *stager, size_t bytes)
{
    if (bytes < LEAST_BYTES) {
        return (shc_staging){.streams = false};
    }
    unsigned phase = ++stager->copies % TRIAL_EVERY;
    if (phase >= TRIAL_EVERY - 2) {
        return (shc_staging){.streams = phase == TRIAL_EVERY - 1, .is_timed = true};
    }
    return (shc_staging){.streams = stager->lean > 0};
}

void shc_stager_report(shc_stager *stager, shc_staging staging, size_t bytes, uint64_t ns)
{
    double ns_per_byte = (double)ns / (double)bytes;
    double margin = stager->is_crowded ? 1 : CLEAR_WIN;
    if (!staging.streams) {
        stager->cached_ns_per_byte = ns_per_byte;
    } else if (stager->cached_ns_per_byte > margin * ns_per_byte) {
        stager->lean += stager->lean < MOST_LEAN;
    } else {
        stager->lean -= stager->lean > 1 - MOST_LEAN;
    }
}
