/* Scenarios in which a rank keeps others waiting for longer than SHC_WARN_AFTER. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include "preload/watch/job.h"

/* Readable once the warning is out. */
static int release[2];
static atomic_bool is_released;

static void *block_in_poll(void *unused)
{
    EXPECT(poll(&(struct pollfd){.fd = release[0], .events = POLLIN}, 1, -1) == 1);
    return unused;
}

static void *block_in_epoll_wait(void *unused)
{
    struct epoll_event event = {.events = EPOLLIN};
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    EXPECT(epoll_ctl(epoll, EPOLL_CTL_ADD, release[0], &event) == 0);
    EXPECT(epoll_wait(epoll, &event, 1, -1) == 1);
    close(epoll);
    return unused;
}

/* It leaves the second byte for the others to see. */
static void *block_in_read(void *unused)
{
    char byte;
    EXPECT(read(release[0], &byte, 1) == 1);
    return unused;
}

static void compile_graph(void)
{
    for (int seconds = 0; !is_reported(); seconds++) {
        EXPECT(seconds < 40 && nanosleep(&(struct timespec){.tv_sec = 1}, NULL) == 0);
    }
}

static void reduce_gradients(void)
{
    MPI_Allreduce(large_send, large_recv, 100, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

/* PyTorch 108971. A signal would end any of these system calls with EINTR. */
static void a_rank_compiles_for_long(void)
{
    void *(*const bodies[])(void *) = {block_in_poll, block_in_epoll_wait, block_in_read};
    pthread_t threads[COUNT_OF(bodies)];
    if (is_chosen()) {
        EXPECT(pipe(release) == 0);
        for (int i = 0; i < COUNT_OF(bodies); i++) {
            EXPECT(pthread_create(&threads[i], NULL, bodies[i], NULL) == 0);
        }
        compile_graph();
        EXPECT(write(release[1], "go", 2) == 2);
        for (int i = 0; i < COUNT_OF(bodies); i++) {
            pthread_join(threads[i], NULL);
        }
    }
    reduce_gradients();
}

static void *release_once_reported(void *unused)
{
    await_report();
    is_released = true;
    return unused;
}

static void solve(void)
{
    while (!is_released) {
    }
}

/* Each rank waits for the one before it, and only the first is to blame. */
static void a_chain_of_receives_waits_for_a_rank_that_computes(void)
{
    if (is_chosen()) {
        pthread_t thread;
        EXPECT(pthread_create(&thread, NULL, release_once_reported, NULL) == 0);
        solve();
        pthread_join(thread, NULL);
    } else {
        receive_rank(rank_after(self.rank, -1), 0);
    }
    if (own_place() < self.ranks - 1) {
        send_rank(rank_after(self.rank, 1), 0);
    }
}

static void a_rank_polls_for_a_late_sender(void)
{
    if (is_chosen()) {
        await_report();
        send_rank(partner(), 0);
    } else if (is_in_pair()) {
        MPI_Request request;
        MPI_Irecv(large_recv, 1, MPI_INT, partner(), 0, MPI_COMM_WORLD, &request);
        for (int is_done = 0; !is_done;) {
            MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        }
    }
}

static void a_rank_is_late_for_a_split(void)
{
    if (is_chosen()) {
        await_report();
    }
    MPI_Comm all = open_group("all", true);
    MPI_Comm_free(&all);
}

static void a_rank_never_comes(void)
{
    if (is_chosen()) {
        await("a release that never comes", 1);
    }
    reduce_gradients();
}

const scenario straggler_scenarios[] = {
    {SCENARIO(a_rank_compiles_for_long)},
    {SCENARIO(a_chain_of_receives_waits_for_a_rank_that_computes)},
    {SCENARIO(a_rank_polls_for_a_late_sender)},
    {SCENARIO(a_rank_is_late_for_a_split)},
    {SCENARIO(a_rank_never_comes)},
    {0},
};
