/* Scenarios in which ranks wait for messages that never come. Those that take no part go on to
 * MPI_Finalize. */
#include <pthread.h>

#include "preload/watch/job.h"

enum {
    QUESTION = 7,
    ANSWER = 8
};

static int value;

static void both_receive_first(void)
{
    if (is_in_pair()) {
        MPI_Recv(&value, 1, MPI_INT, partner(), QUESTION, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        send_rank(partner(), QUESTION);
    }
}

static void both_send_synchronously(void)
{
    if (is_in_pair()) {
        MPI_Ssend(&value, 1, MPI_INT, partner(), QUESTION, MPI_COMM_WORLD);
        receive_rank(partner(), QUESTION);
    }
}

/* The chosen rank asks, and its partner answers once it has heard. */
static void converse(int asked_tag, MPI_Comm asked_on)
{
    if (is_chosen()) {
        MPI_Send(&value, 1, MPI_INT, partner(), asked_tag, asked_on);
        receive_rank(partner(), ANSWER);
    } else if (is_in_pair()) {
        MPI_Recv(&value, 1, MPI_INT, partner(), QUESTION, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        send_rank(partner(), ANSWER);
    }
}

static void a_tag_is_wrong(void)
{
    converse(QUESTION + 1000, MPI_COMM_WORLD);
}

static void a_communicator_is_wrong(void)
{
    converse(QUESTION, open_group("copy", true));
}

static void a_tag_is_wrong_after_thousands_of_others(void)
{
    for (int tag = 100; tag < 3100 && is_in_pair(); tag++) {
        MPI_Sendrecv_replace(&value, 1, MPI_INT, partner(), tag, partner(), tag, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        converse(QUESTION, MPI_COMM_WORLD);
    }
    converse(QUESTION + 1, MPI_COMM_WORLD);
}

/* The question that was meant for the blocking receive goes to the one that was posted before. */
static void an_earlier_wildcard_takes_the_message(void)
{
    MPI_Request early;
    if (own_place() == 1) {
        MPI_Irecv(large_recv, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &early);
        MPI_Wait(&early, MPI_STATUS_IGNORE);
    }
    converse(QUESTION, MPI_COMM_WORLD);
}

/* Its ranks are not the world's. The others live on, so they must not count as possible senders. */
static void wildcards_wait_for_each_other(void)
{
    MPI_Comm pair = open_group("pair", is_in_pair());
    if (is_in_pair()) {
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, pair, MPI_STATUS_IGNORE);
    }
    await("a release that never comes", 1);
}

static void a_master_expects_one_result_too_many(void)
{
    if (!is_chosen()) {
        send_rank(self.chosen, ANSWER);
    }
    for (int result = 0; result < self.ranks && is_chosen(); result++) {
        receive_rank(MPI_ANY_SOURCE, ANSWER);
    }
}

static void a_rank_finalizes_without_sending(void)
{
    if (own_place() == 1) {
        receive_rank(self.chosen, QUESTION);
    }
}

static void a_rank_finalizes_without_receiving(void)
{
    if (own_place() == 1) {
        MPI_Send(large_send, LARGE_COUNT, MPI_INT, self.chosen, QUESTION, MPI_COMM_WORLD);
    }
}

/* ---- Rings of four, in which each rank waits for the next in another way. A wait that the plugin
 * does not see breaks the cycle. ---- */

static void a_ring_of_probes(void)
{
    int next = rank_after(self.rank, 1);
    MPI_Message message;
    if (self.rank == 0) {
        MPI_Probe(next, QUESTION, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (self.rank == 1) {
        MPI_Mprobe(next, MPI_ANY_TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    } else if (self.rank == 2) {
        MPI_Sendrecv(&value, 1, MPI_INT, MPI_PROC_NULL, ANSWER, large_recv, 1, MPI_INT, next,
                     QUESTION, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Sendrecv_replace(&value, 1, MPI_INT, next, ANSWER, next, QUESTION, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
    }
}

static void a_ring_of_waits(void)
{
    int next = rank_after(self.rank, 1);
    MPI_Request requests[3] = {MPI_REQUEST_NULL};
    int indices[3];
    MPI_Irecv(&large_recv[0], 1, MPI_INT, next, QUESTION, MPI_COMM_WORLD, &requests[1]);
    MPI_Issend(&large_send[0], 1, MPI_INT, next, ANSWER, MPI_COMM_WORLD, &requests[2]);
    if (self.rank == 0) {
        MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
    } else if (self.rank == 1) {
        MPI_Isend(&large_send[1], 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    } else if (self.rank == 2) {
        MPI_Waitany(3, requests, indices, MPI_STATUS_IGNORE);
    } else {
        MPI_Waitsome(3, requests, &value, indices, MPI_STATUSES_IGNORE);
    }
}

/* A first round goes well. In the second, each starts one request of its two. */
static void a_ring_of_persistent_requests(void)
{
    int next = rank_after(self.rank, 1);
    int previous = rank_after(self.rank, -1);
    MPI_Request requests[4];
    MPI_Recv_init(&value, 1, MPI_INT, next, ANSWER, MPI_COMM_WORLD, &requests[0]);
    MPI_Ssend_init(large_send, 1, MPI_INT, next, QUESTION, MPI_COMM_WORLD, &requests[1]);
    MPI_Send_init(large_send, 1, MPI_INT, previous, ANSWER, MPI_COMM_WORLD, &requests[2]);
    MPI_Recv_init(large_recv, 1, MPI_INT, previous, QUESTION, MPI_COMM_WORLD, &requests[3]);
    MPI_Startall(4, requests);
    for (int i = 0; i < 4; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    MPI_Start(&requests[self.rank % 2]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void a_shift_receives_from_the_wrong_side(void)
{
    int next = rank_after(self.rank, 1);
    MPI_Sendrecv(large_send, LARGE_COUNT, MPI_INT, next, 0, large_recv, LARGE_COUNT, MPI_INT, next,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* A third rank ends the first receive and could end the second, but the wait needs all three. */
static void a_wait_for_all_has_one_hopeless_request(void)
{
    if (is_in_pair()) {
        MPI_Request requests[3];
        MPI_Irecv(&large_recv[0], 1, MPI_INT, rank_at(2), 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(&large_recv[1], 1, MPI_INT, rank_at(2), 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Irecv(&large_recv[2], 1, MPI_INT, partner(), 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    } else if (own_place() == 2) {
        MPI_Ssend(&value, 1, MPI_INT, rank_at(0), 0, MPI_COMM_WORLD);
        MPI_Ssend(&value, 1, MPI_INT, rank_at(1), 0, MPI_COMM_WORLD);
    }
    await("a release that never comes", 1);
}

/* ---- Cycles through collectives ---- */

static void a_receive_comes_before_a_collective(void)
{
    if (is_chosen()) {
        receive_rank(partner(), QUESTION);
    }
    sum_ranks(MPI_COMM_WORLD);
}

static void a_receive_comes_before_a_nonblocking_collective(void)
{
    if (is_chosen()) {
        receive_rank(partner(), QUESTION);
    }
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void a_receive_comes_before_a_persistent_collective(void)
{
    MPI_Request request;
    PERSISTENT(Barrier)(MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    if (is_chosen()) {
        receive_rank(partner(), QUESTION);
    }
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void a_receive_comes_before_a_dup(void)
{
    if (is_chosen()) {
        receive_rank(partner(), QUESTION);
    }
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
}

/* MPI may let a root go on before the others have come, so this cycle proves nothing. */
static void a_receive_comes_before_the_broadcast_of_its_sender(void)
{
    MPI_Comm pair = open_group("pair", is_in_pair());
    if (is_chosen()) {
        receive_rank(partner(), QUESTION);
    } else if (is_in_pair()) {
        MPI_Bcast(large_send, LARGE_COUNT, MPI_INT, rank_in(pair), pair);
    }
}

/* ---- Deadlocks that do not end the job at once ---- */

static void *send_once_reported(void *unused)
{
    await_report();
    send_rank(partner(), QUESTION);
    return unused;
}

static void a_second_thread_releases_two_receives(void)
{
    if (is_chosen()) {
        pthread_t thread;
        EXPECT(pthread_create(&thread, NULL, send_once_reported, NULL) == 0);
        receive_rank(partner(), ANSWER);
        pthread_join(thread, NULL);
    } else if (is_in_pair()) {
        receive_rank(partner(), QUESTION);
        send_rank(partner(), ANSWER);
    }
}

static void no_thread_releases_two_receives(void)
{
    both_receive_first();
}

static void a_deadlock_is_only_reported(void)
{
    both_receive_first();
    await_report();
    sleep_ms(LATE_MS);
    MPI_Abort(MPI_COMM_WORLD, 7);
}

static void every_rank_exits_with_86(void)
{
    both_receive_first();
    if (own_place() == 2) {
        await("a release that never comes", 1);
    }
}

const scenario deadlock_scenarios[] = {
    {SCENARIO(both_receive_first)},
    {SCENARIO(both_send_synchronously)},
    {SCENARIO(a_tag_is_wrong)},
    {SCENARIO(a_communicator_is_wrong)},
    {SCENARIO(a_tag_is_wrong_after_thousands_of_others)},
    {SCENARIO(an_earlier_wildcard_takes_the_message)},
    {SCENARIO(wildcards_wait_for_each_other)},
    {SCENARIO(a_master_expects_one_result_too_many)},
    {SCENARIO(a_rank_finalizes_without_sending)},
    {SCENARIO(a_rank_finalizes_without_receiving)},
    {SCENARIO(a_ring_of_probes)},
    {SCENARIO(a_ring_of_waits)},
    {SCENARIO(a_ring_of_persistent_requests)},
    {SCENARIO(a_shift_receives_from_the_wrong_side)},
    {SCENARIO(a_wait_for_all_has_one_hopeless_request)},
    {SCENARIO(a_receive_comes_before_a_collective)},
    {SCENARIO(a_receive_comes_before_a_nonblocking_collective)},
    {SCENARIO(a_receive_comes_before_a_persistent_collective)},
    {SCENARIO(a_receive_comes_before_a_dup)},
    {SCENARIO(a_receive_comes_before_the_broadcast_of_its_sender)},
    {SCENARIO(a_second_thread_releases_two_receives)},
    {SCENARIO(no_thread_releases_two_receives)},
    {SCENARIO(a_deadlock_is_only_reported)},
    {SCENARIO(every_rank_exits_with_86)},
    {0},
};
