/* Starts a rank, sees it through a stop, and looks for what it has left on its host. */
#include "faults/keeper.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "faults/holdings.h"
#include "faults/rank.h"
#include "faults/strike.h"
#include "support/ranks.h"

enum {
    MOST_FILE_BYTES = 256 << 20,
    MOST_DATA_BYTES = 1 << 30
};

/* Whatever becomes of a rank must stay its own affair. The kernel hangs up on a whole process group
 * that is orphaned with a stopped member, and a starved library may log or allocate without end. */
static void confine(pid_t keeper)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != keeper || setsid() < 0) {
        _exit(EXIT_FAILURE);
    }
    strike_lower_limit(RLIMIT_CORE, 0);
    strike_lower_limit(RLIMIT_FSIZE, MOST_FILE_BYTES);
    if (!SANITIZED) {
        strike_lower_limit(RLIMIT_DATA, MOST_DATA_BYTES);
    }
}

/* Returns the signal that is to end the stop. */
static int sit_out_stop(board *b, int rank)
{
    const plan *p = &b->plan;
    if (p->span == SPAN_FOR_GOOD) {
        b->seats[rank].is_frozen = true;
        board_await_all(b);
        return SIGKILL;
    }
    if (p->span == SPAN_BRIEF) {
        usleep(p->span_ms * 1000);
        return SIGCONT;
    }
    for (unsigned naps = 0; !board_has_failure(b) && !board_has_left(b, (rank + 1) % p->ranks);) {
        board_nap(&naps);
    }
    return SIGCONT;
}

int keeper_run(board *b, int rank)
{
    board_seat *seat = &b->seats[rank];
    pid_t keeper = getpid();
    pid_t child = fork();
    if (child == 0) {
        confine(keeper);
        rank_play(b, rank);
        exit(EXIT_SUCCESS);
    }
    int status = -1;
    while (child > 0 && waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status)) {
        kill(child, sit_out_stop(b, rank)); /* it is not reaped, so the id is still its own */
    }
    seat->wait_status = status;
    seat->is_gone = true;
    for (int other = 0; other < b->plan.ranks; other++) {
        for (unsigned naps = 0; !b->seats[other].is_gone;) {
            board_nap(&naps);
        }
    }
    if (b->has_own_ipc && seat->remains[0] == '\0') {
        holdings_find_remains(seat->remains, sizeof seat->remains);
    }
    return EXIT_SUCCESS;
}
