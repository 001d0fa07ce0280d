/* Correct programs that handle MPI's errors, fork, or call MPI from several threads. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "preload/watch/job.h"

enum {
    THREADS = 3
};

static int class_of(int error)
{
    int class;
    MPI_Error_class(error, &class);
    return class;
}

static void expect_handler(MPI_Comm comm, MPI_Errhandler expected)
{
    MPI_Errhandler handler;
    MPI_Comm_get_errhandler(comm, &handler);
    EXPECT(handler == expected);
    EXPECT(MPI_Errhandler_free(&handler) == MPI_SUCCESS);
}

/* As libraries do around their own calls. */
static void handlers_are_saved_and_restored(void)
{
    MPI_Comm copy;
    MPI_Errhandler saved;
    for (int round = 0; round < 10; round++) {
        MPI_Comm_get_errhandler(MPI_COMM_WORLD, &saved);
        EXPECT(saved == MPI_ERRORS_ARE_FATAL);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, saved);
        MPI_Errhandler_free(&saved);
        expect_handler(copy, MPI_ERRORS_RETURN);
        MPI_Comm_free(&copy);
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    expect_handler(copy, MPI_ERRORS_ARE_FATAL);
    expect_handler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_free(&copy);
}

static void receive_too_much(MPI_Comm comm)
{
    int previous = rank_after(self.rank, -1);
    MPI_Request requests[3];
    MPI_Status status;
    MPI_Isend(large_send, 2, MPI_INT, rank_after(self.rank, 1), 0, comm, &requests[0]);
    MPI_Isend(large_send, 2, MPI_INT, rank_after(self.rank, 1), 0, comm, &requests[1]);
    int error = MPI_Recv(large_recv, 1, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
    EXPECT(class_of(error) == MPI_ERR_TRUNCATE);
    MPI_Irecv(large_recv, 1, MPI_INT, previous, 0, comm, &requests[2]);
    /* With threads, the MPI_Waitall of Open MPI 4.1 hangs on a request that has failed. */
    error = MPI_Waitsome(1, &requests[2], &(int){0}, &(int){0}, &status);
    EXPECT(class_of(error) == MPI_ERR_IN_STATUS);
    EXPECT(class_of(status.MPI_ERROR) == MPI_ERR_TRUNCATE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

/* MPI refuses these before it does anything, so they are no calls that others must match. */
static void make_bad_calls(MPI_Comm comm)
{
    MPI_Request request;
    int *data = large_recv;
    EXPECT(class_of(MPI_Send(data, 1, MPI_INT, 1 << 30, 0, comm)) == MPI_ERR_RANK);
    EXPECT(class_of(MPI_Irecv(data, 1, MPI_INT, -77, 0, comm, &request)) == MPI_ERR_RANK);
    EXPECT(class_of(MPI_Send(data, 1, MPI_INT, 0, -5, comm)) == MPI_ERR_TAG);
    EXPECT(class_of(MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, comm)) == MPI_ERR_TYPE);
    EXPECT(class_of(MPI_Bcast(data, 1, MPI_INT, 1 << 30, comm)) == MPI_ERR_ROOT);
    EXPECT(class_of(MPI_Bcast(data, -1, MPI_INT, 0, comm)) == MPI_ERR_COUNT);
    EXPECT(class_of(MPI_Ibcast(data, 1, MPI_DATATYPE_NULL, 0, comm, &request)) == MPI_ERR_TYPE);
    EXPECT(class_of(MPI_Allreduce(large_send, data, 1, MPI_INT, MPI_OP_NULL, comm)) == MPI_ERR_OP);
    EXPECT(MPI_Alltoallv(large_send, NULL, NULL, MPI_INT, data, NULL, NULL, MPI_INT, comm) !=
           MPI_SUCCESS);
}

static void errors_are_returned(void)
{
    MPI_Comm comm = open_group("lenient", true);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    receive_too_much(comm);
    make_bad_calls(comm);
    sum_ranks(comm);
    MPI_Comm_free(&comm);
}

static void one_rank_makes_calls_that_mpi_refuses(void)
{
    MPI_Comm comm = open_group("lenient", true);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (is_chosen()) {
        make_bad_calls(comm);
    }
    sum_ranks(comm);
    MPI_Comm_free(&comm);
}

static int handled;

static void count_error(MPI_Comm *comm, int *error, ...)
{
    (void)comm;
    (void)error;
    handled++;
}

static void a_users_handler_is_called_once_for_each_error(void)
{
    MPI_Errhandler handler;
    MPI_Comm comm = open_group("handled", true);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    expect_handler(comm, handler);
    receive_too_much(comm);
    EXPECT(handled == 2);
    make_bad_calls(comm);
    EXPECT(handled == 2 + 9);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

/* Through exit(), so that the plugin's handlers run in the child. */
static void exit_with_an_error(void)
{
    exit(3);
}

/* Horovod 1824 */
static void ranks_fork_and_run_commands(void)
{
    MPI_Request request;
    int status;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    waitpid(in_a_child(exit_with_an_error), &status, 0);
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 3);
    run_command("true");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    sum_ranks(MPI_COMM_WORLD);
}

/* The rest need JOB_THREADS=1. */
static void *work_on_own_communicator(void *own)
{
    MPI_Comm comm = *(MPI_Comm *)own;
    for (int round = 0; round < 600; round++) {
        MPI_Request request;
        sum_ranks(comm);
        MPI_Isend(&self.rank, 1, MPI_INT, rank_after(self.rank, 1), 0, MPI_COMM_WORLD, &request);
        receive_rank(MPI_ANY_SOURCE, 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (round % 100 == 0) {
            MPI_Comm copy;
            MPI_Comm_dup(comm, &copy);
            sum_ranks(copy);
            MPI_Comm_free(&copy);
        }
    }
    return NULL;
}

static void threads_communicate_at_once(void)
{
    MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        comms[i] = open_group("thread", true);
    }
    for (int i = 0; i < THREADS; i++) {
        EXPECT(pthread_create(&threads[i], NULL, work_on_own_communicator, &comms[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&comms[i]);
    }
}

static void *wait_for_request(void *request)
{
    MPI_Wait(request, MPI_STATUS_IGNORE);
    return NULL;
}

/* More threads in all than a record has room for. */
static void short_lived_threads_end_the_requests_of_another(void)
{
    for (int round = 0; round < 100; round++) {
        MPI_Request request;
        pthread_t thread;
        int sum = round;
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        EXPECT(pthread_create(&thread, NULL, wait_for_request, &request) == 0);
        pthread_join(thread, NULL);
        EXPECT(sum == round * self.ranks);
    }
}

const scenario process_scenarios[] = {
    {SCENARIO(handlers_are_saved_and_restored)},
    {SCENARIO(errors_are_returned)},
    {SCENARIO(one_rank_makes_calls_that_mpi_refuses)},
    {SCENARIO(a_users_handler_is_called_once_for_each_error)},
    {SCENARIO(ranks_fork_and_run_commands)},
    {SCENARIO(threads_communicate_at_once)},
    {SCENARIO(short_lived_threads_end_the_requests_of_another)},
    {0},
};
