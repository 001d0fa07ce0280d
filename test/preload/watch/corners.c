/* Programs that lean on what Open MPI allows, or that go wrong where it is hard to see. */
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>

#include "preload/watch/job.h"

enum {
    ENGINE_COUNT = 3 << 20, /* of ints: one call of so many starts a communicator's acceleration */
    BLOCK_COUNT = 4096      /* and these are not too few for it */
};

static MPI_Comm copy_world(MPI_Errhandler handler)
{
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_set_errhandler(copy, handler);
    return copy;
}

/* ---- Errors ---- */

static void a_refused_collective_shifts_no_later_one(void)
{
    MPI_Comm comm = copy_world(MPI_ERRORS_RETURN);
    MPI_Comm children[2];
    int ones[MOST_RANKS];
    int ranks[MOST_RANKS];
    int gathered[MOST_RANKS];
    for (int rank = 0; rank < MOST_RANKS; rank++) {
        ones[rank] = 1;
        ranks[rank] = rank;
    }
    EXPECT(!is_chosen() || MPI_Bcast(ones, 1, MPI_INT, self.ranks, comm) != MPI_SUCCESS);
    MPI_Gatherv(&self.rank, 1, MPI_INT, gathered, ones, ranks, MPI_INT, 0, comm);
    EXPECT(self.rank != 0 || gathered[self.ranks - 1] == self.ranks - 1);
    MPI_Comm_dup(comm, &children[0]);
    MPI_Comm_dup(comm, &children[1]);
    MPI_Barrier(children[0]);
    sum_ranks(children[1]);
    MPI_Comm_free(&children[0]);
    MPI_Comm_free(&children[1]);
}

static jmp_buf way_out;

static void jump_out(MPI_Comm *comm, int *code, ...) // NOLINT(readability-non-const-parameter)
{
    (void)comm, (void)code;
    longjmp(way_out, 1);
}

static void a_handler_jumps_out_of_a_receive(void)
{
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(jump_out, &handler);
    MPI_Comm comm = copy_world(handler);
    if (is_chosen()) {
        if (setjmp(way_out) == 0) {
            MPI_Recv(large_recv, -1, MPI_INT, partner(), 0, comm, MPI_STATUS_IGNORE);
            give_up("the handler was not called");
        }
        sleep_ms(LATE_MS);
    }
    MPI_Barrier(comm);
}

/* The second message is sent only after the wait has returned. */
static void waitall_returns_at_its_first_error(void)
{
    MPI_Comm comm = copy_world(MPI_ERRORS_RETURN);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    if (is_chosen()) {
        MPI_Irecv(large_recv, 4, MPI_INT, partner(), 0, comm, &requests[0]);
        MPI_Irecv(large_recv + 8, 1, MPI_INT, partner(), 1, comm, &requests[1]);
        announce("posted", "%d", self.rank);
        EXPECT(MPI_Waitall(2, requests, statuses) == MPI_ERR_IN_STATUS);
        EXPECT(statuses[0].MPI_ERROR == MPI_ERR_TRUNCATE &&
               statuses[1].MPI_ERROR == MPI_ERR_PENDING);
        send_rank(partner(), 0);
        EXPECT(MPI_Wait(&requests[1], MPI_STATUS_IGNORE) == MPI_SUCCESS);
    } else if (is_in_pair()) {
        await("posted", 1);
        MPI_Send(large_send, 8, MPI_INT, partner(), 0, comm);
        receive_rank(partner(), 0);
        MPI_Send(large_send, 1, MPI_INT, partner(), 1, comm);
    }
}

static void a_message_is_truncated_in_a_wait_for_any(void)
{
    MPI_Request request;
    if (is_chosen()) {
        MPI_Irecv(large_recv, 4, MPI_INT, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, &request);
        MPI_Waitany(1, &request, &(int){0}, MPI_STATUS_IGNORE);
    } else if (is_in_pair()) {
        MPI_Send(large_send, 8, MPI_INT, partner(), 7, MPI_COMM_WORLD);
    }
}

/* ---- Communicators ---- */

static void a_copy_is_used_before_its_request_is_freed(void)
{
    MPI_Comm copy;
    MPI_Request request;
    MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
    for (int is_done = 0; is_chosen() && !is_done;) {
        MPI_Request_get_status(request, &is_done, MPI_STATUS_IGNORE);
    }
    if (!is_chosen()) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    sum_ranks(copy);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Comm_free(&copy);
}

/* Its own part is soon done, but its check is not. */
static void a_root_frees_a_communicator_before_the_others_come(void)
{
    MPI_Comm comm = copy_world(MPI_ERRORS_ARE_FATAL);
    MPI_Request request;
    int number = is_chosen() ? 7 : 0;
    if (!is_chosen()) {
        await("sent", 1);
    }
    MPI_Ibcast(&number, 1, MPI_INT, self.chosen, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    announce("sent", "%d", self.rank);
    MPI_Comm_free(&comm);
    EXPECT(number == 7);
    sum_ranks(MPI_COMM_WORLD);
}

static void rare_types_leave_the_others_compared(void)
{
    MPI_Bcast(large_recv, 1, MPI_WCHAR, 0, MPI_COMM_WORLD);
    MPI_Allreduce(large_send, large_recv, 4, is_chosen() ? MPI_FLOAT : MPI_INT, MPI_SUM,
                  MPI_COMM_WORLD);
}

/* ---- Threads ---- */

static void *listen_for_a_stop(void *unused)
{
    MPI_Recv(large_recv, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return unused;
}

/* By then the others are in MPI_Finalize. */
static void a_rank_stops_its_own_listener(void)
{
    pthread_t listener;
    if (is_chosen()) {
        EXPECT(pthread_create(&listener, NULL, listen_for_a_stop, NULL) == 0);
        await_report();
        send_rank(self.rank, 0);
        pthread_join(listener, NULL);
    }
}

/* ---- Acceleration ---- */

static void acceleration_starts_while_a_copy_is_being_made(void)
{
    MPI_Comm comm = copy_world(MPI_ERRORS_ARE_FATAL);
    MPI_Comm copy;
    MPI_Request request;
    int *ones = calloc(ENGINE_COUNT, sizeof *ones);
    EXPECT(ones != NULL);
    ones[ENGINE_COUNT - 1] = 1;
    if (is_chosen()) {
        MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
        for (int i = 0; i < 100; i++) {
            MPI_Request_get_status(request, &(int){0}, MPI_STATUS_IGNORE);
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, ones, ENGINE_COUNT, MPI_INT, MPI_SUM, comm);
    EXPECT(ones[ENGINE_COUNT - 1] == self.ranks);
    if (!is_chosen()) {
        MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(ones);
}

static void one_buffer_is_both_sent_and_received(void)
{
    for (int i = 0; i < self.ranks * BLOCK_COUNT; i++) {
        large_recv[i] = i;
    }
    MPI_Reduce_scatter_block(large_recv, large_recv, BLOCK_COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allgather(large_recv, BLOCK_COUNT, MPI_INT, large_recv, BLOCK_COUNT, MPI_INT,
                  MPI_COMM_WORLD);
    for (int i = 0; i < self.ranks * BLOCK_COUNT; i++) {
        EXPECT(large_recv[i] == self.ranks * i);
    }
}

static void acceleration_outlasts_a_report(void)
{
    MPI_Comm comm = copy_world(MPI_ERRORS_ARE_FATAL);
    MPI_Bcast(large_recv, 1, is_chosen() ? MPI_FLOAT : MPI_INT, 0, comm);
    MPI_Comm_free(&comm);
    meet("freed");
    comm = copy_world(MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&comm); /* which reads the notes on the first */
    await_report();
    sleep_ms(LATE_MS / 5); /* for the sentence to be released */
    one_buffer_is_both_sent_and_received();
}

const scenario corner_scenarios[] = {
    {SCENARIO(a_refused_collective_shifts_no_later_one)},
    {SCENARIO(a_handler_jumps_out_of_a_receive)},
    {SCENARIO(waitall_returns_at_its_first_error)},
    {SCENARIO(a_message_is_truncated_in_a_wait_for_any)},
    {SCENARIO(a_copy_is_used_before_its_request_is_freed)},
    {SCENARIO(a_root_frees_a_communicator_before_the_others_come)},
    {SCENARIO(rare_types_leave_the_others_compared)},
    {SCENARIO(a_rank_stops_its_own_listener)},
    {SCENARIO(acceleration_starts_while_a_copy_is_being_made)},
    {SCENARIO(one_buffer_is_both_sent_and_received)},
    {SCENARIO(acceleration_outlasts_a_report)},
    {0},
};
