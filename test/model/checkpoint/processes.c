/* Ranks as children, which meet in shared memory. */
#include "model/checkpoint/processes.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct meeting {
    pthread_barrier_t barrier;
    uint64_t job_id;
    char board[MOST_RANKS * 16 * KIB];
} meeting;

static meeting *place;
static int this_rank = -1;

void *processes_share(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    expect(memory != MAP_FAILED, "cannot map %zu bytes", bytes);
    return memory;
}

void rank_exchange(const test_rank *self, const void *send, void *recv, size_t bytes)
{
    expect((size_t)self->ranks * bytes <= sizeof place->board, "ranks gather %zu bytes", bytes);
    memcpy(place->board + (size_t)self->rank * bytes, send, bytes);
    pthread_barrier_wait(&place->barrier);
    memcpy(recv, place->board, (size_t)self->ranks * bytes);
    pthread_barrier_wait(&place->barrier);
}

static shc_status all_gather(void *self, const void *send, void *recv, size_t bytes,
                             uint64_t timeout_ns)
{
    (void)timeout_ns;
    rank_exchange(self, send, recv, bytes);
    return SHC_OK;
}

shc_status harness_open(const test_rank *self, const shc_config *config, shc_comm **comm)
{
    shc_bootstrap peers = SHC_BOOTSTRAP_INIT;
    peers.rank = peers.job_rank = self->rank;
    peers.ranks = self->ranks;
    peers.job_id = place->job_id;
    peers.all_gather = all_gather;
    peers.context = (void *)self;
    return shc_comm_create(&peers, config, comm);
}

void harness_adopt(const test_rank *self)
{
    this_rank = self->rank;
}

void harness_fail(const char *message)
{
    fprintf(stderr, "rank %d: %s\n", this_rank, message);
    _exit(EXIT_FAILURE);
}

_Noreturn static void be_rank(const test_rank *self, process_body body)
{
    shc_comm *comm;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    harness_adopt(self);
    expect_ok(rank_try_open(self, NULL, &comm));
    body(self, comm);
    expect_ok(shc_comm_destroy(comm));
    exit(EXIT_SUCCESS);
}

static int await(pid_t *children, int ranks, bool outlives_kills)
{
    int result = 0;
    for (int left = ranks; left > 0; left--) {
        int status;
        pid_t ended = wait(&status);
        expect(ended > 0, "a child is lost");
        if (result == 0 &&
            !(outlives_kills && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) {
            result = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
        }
        for (int rank = 0; rank < ranks; rank++) {
            children[rank] = children[rank] == ended ? 0 : children[rank];
            if (result != 0 && children[rank] != 0) {
                kill(children[rank], SIGKILL);
            }
        }
    }
    return result;
}

static int run(int ranks, process_body body, bool outlives_kills)
{
    static uint64_t jobs;
    expect(ranks > 0 && ranks <= MOST_RANKS, "there cannot be %d ranks", ranks);
    place = processes_share(sizeof *place);
    place->job_id = (uint64_t)getpid() << 32 | ++jobs;
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&place->barrier, &shared, (unsigned)ranks);

    pid_t children[MOST_RANKS];
    fflush(NULL);
    for (int rank = 0; rank < ranks; rank++) {
        children[rank] = fork();
        expect(children[rank] >= 0, "cannot fork");
        if (children[rank] == 0) {
            be_rank(&(test_rank){.rank = rank, .ranks = ranks}, body);
        }
    }
    int result = await(children, ranks, outlives_kills);
    munmap(place, sizeof *place);
    return result;
}

int processes_run(int ranks, process_body body)
{
    return run(ranks, body, false);
}

int processes_run_on(int ranks, process_body body)
{
    return run(ranks, body, true);
}
