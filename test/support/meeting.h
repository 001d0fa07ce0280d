/* An all-gather between the ranks of one machine, which may be threads or processes. */
#ifndef SHC_TEST_MEETING_H
#define SHC_TEST_MEETING_H

#include <pthread.h>

#include "support/ranks.h"

enum {
    BOARD_BYTES = MOST_RANKS * 16384
};

/* Rounds use the two boards in turn, because a rank may start the next round before the others have
 * read this one. */
typedef struct meeting {
    pthread_mutex_t lock;
    pthread_cond_t complete;
    int arrived;
    unsigned round;
    size_t bytes;
    char boards[2][BOARD_BYTES]; /* fixed, since some cases count allocations */
} meeting;

/* `place` is zeroed. For processes, it is in memory that they share. */
void meeting_open(meeting *place);

/* Gives SHC_ERR_TIMEOUT after `timeout_ns`, unless that is 0. */
shc_status meeting_gather(meeting *place, const test_rank *self, const void *send, void *recv,
                          size_t bytes, uint64_t timeout_ns);

#endif
