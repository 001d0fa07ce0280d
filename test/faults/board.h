/* A file that all processes of a run map, on whichever test host. It is their bootstrap, and what
 * the director judges them by. No fault touches it. Each atomic publishes what its writer put on
 * the board before it. */
#ifndef SHC_TEST_BOARD_H
#define SHC_TEST_BOARD_H

#include <stdatomic.h>

#include "faults/mix.h"
#include "faults/plan.h"

enum {
    BOARD_CARD_BYTES = 64 << 10
};

typedef struct board_seat {
    _Atomic uint64_t call_ns; /* when its present call began; 0 before the first and after all */
    char call[48];
    uint64_t steps;

    _Atomic uint64_t failed_ns;
    shc_status status;
    char error[MIX_TEXT_BYTES];
    char failed_call[48];
    char complaint[MIX_TEXT_BYTES];
    bool has_recovered;
    int kept_mappings;         /* of shared memory, by the MPI transport */
    char crashed_in[64];       /* the file of the code, if it did */
    _Atomic uint64_t ended_ns; /* when it had destroyed everything */

    /* Its keeper's. */
    _Atomic bool is_frozen; /* stopped for good */
    _Atomic bool is_gone;
    int wait_status;
    char remains[MIX_TEXT_BYTES]; /* on its host, after all ranks */

    _Atomic uint64_t gathers;
    size_t card_bytes[2];
    char cards[2][BOARD_CARD_BYTES];
} board_seat;

typedef struct board {
    plan plan;
    bool has_own_ipc; /* whatever is in /dev/shm or of System V is this run's */
    _Atomic uint64_t struck_ns;
    _Atomic bool has_aborted;
    _Atomic uint64_t allocations; /* by the victim, since its fuse was lit */
    board_seat seats[PLAN_MOST_RANKS];
} board;

/* Makes it if it is not there. NULL on failure. */
board *board_map(const char *folder);

/* Whether that rank is done with the job that the fault struck. */
bool board_has_left(board *b, int rank);

/* Waits until all have. */
void board_await_all(board *b);

bool board_has_failure(board *b);

/* Naps for longer each time. `naps` starts as 0. */
void board_nap(unsigned *naps);

typedef struct board_place {
    board *board;
    int rank;
    int members[PLAN_MOST_RANKS]; /* who take part in a gather */
    int member_count;
    bool is_recovering;
} board_place;

/* Once all have left: from now on, the gathers are of those that survived. */
void board_regroup(board_place *place);

/* For shc_bootstrap, with a board_place. */
shc_status board_all_gather(void *context, const void *send, void *recv, size_t bytes,
                            uint64_t timeout_ns);

#endif
