/* Ranks write to a board, and sleep until all have. */
#include "support/meeting.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"

void meeting_open(meeting *place)
{
    pthread_mutexattr_t for_lock;
    pthread_mutexattr_init(&for_lock);
    pthread_mutexattr_setpshared(&for_lock, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&place->lock, &for_lock);
    pthread_condattr_t for_condition;
    pthread_condattr_init(&for_condition);
    pthread_condattr_setpshared(&for_condition, PTHREAD_PROCESS_SHARED);
    pthread_cond_init(&place->complete, &for_condition);
}

/* Returns false if the deadline came first. */
static bool await_round(meeting *place, uint64_t timeout_ns)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline = shc_timespec((uint64_t)deadline.tv_sec * SHC_SECOND + (uint64_t)deadline.tv_nsec +
                            timeout_ns);
    unsigned round = place->round;
    int error = 0;
    while (place->round == round && error != ETIMEDOUT) {
        error = timeout_ns == 0 ? pthread_cond_wait(&place->complete, &place->lock)
                                : pthread_cond_timedwait(&place->complete, &place->lock, &deadline);
    }
    return place->round != round;
}

shc_status meeting_gather(meeting *place, const test_rank *self, const void *send, void *recv,
                          size_t bytes, uint64_t timeout_ns)
{
    size_t all_bytes = (size_t)self->ranks * bytes;
    pthread_mutex_lock(&place->lock);
    unsigned side = place->round % 2;
    expect(place->arrived == 0 || place->bytes == bytes, "ranks gather %zu and %zu bytes",
           place->bytes, bytes);
    place->bytes = bytes;
    expect(all_bytes <= BOARD_BYTES, "ranks gather %zu bytes each", bytes);
    memcpy(place->boards[side] + (size_t)self->rank * bytes, send, bytes);

    bool met = ++place->arrived == self->ranks;
    if (met) {
        place->arrived = 0;
        place->round++;
        pthread_cond_broadcast(&place->complete);
    }
    met = met || await_round(place, timeout_ns);
    if (met) {
        memcpy(recv, place->boards[side], all_bytes);
    } else {
        place->arrived--;
    }
    pthread_mutex_unlock(&place->lock);
    return met ? SHC_OK : SHC_ERR_TIMEOUT;
}
