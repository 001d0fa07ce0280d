/* How the library lives beside the program's own use of MPI, and on hosts that are odd. */
#include "mpi/cases.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "engine/open.h"
#include "engine/trial.h"
#include "shardcoll_mpi.h"

/* The last rank cannot come to the barrier until rank 0's MPI has taken its message, and rank 0
 * is in that barrier by then. */
static void a_wait_keeps_the_programs_own_messages_moving(const test_rank *self)
{
    enum {
        BYTES = 4 << 20
    };
    shc_comm *comm = rank_open(self, NULL);
    char *message = rank_allocate(BYTES);
    int last = self->ranks - 1;
    if (self->rank == 0) {
        MPI_Request request;
        MPI_Irecv(message, BYTES, MPI_BYTE, last, 0, MPI_COMM_WORLD, &request);
        shc_status status = shc_barrier(comm, NULL);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_ok(status);
        expect_equal(message[BYTES - 1], 42);
    } else {
        if (self->rank == last) {
            message[BYTES - 1] = 42;
            rank_sleep_ms(100);
            MPI_Ssend(message, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
        expect_ok(shc_barrier(comm, NULL));
    }
    free(message);
    expect_ok(shc_comm_destroy(comm));
}

static void a_wildcard_receive_never_takes_the_librarys_messages(const test_rank *self)
{
    MPI_Request request;
    int received = -1;
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    shc_comm *comm = rank_open(self, NULL);
    trial_run(comm, (trial_spec){.kind = ALL_REDUCE, .count = 100003});
    expect_ok(shc_comm_destroy(comm));
    MPI_Send(&self->rank, 1, MPI_INT, (self->rank + 1) % self->ranks, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_equal(received, (self->rank + self->ranks - 1) % self->ranks);
}

static void the_ranks_are_those_of_an_mpi_communicator_that_may_be_freed(const test_rank *self)
{
    MPI_Comm part;
    shc_comm *comm = NULL;
    int rank = 0;
    int ranks = 0;
    MPI_Comm_split(MPI_COMM_WORLD, self->rank % 2, -self->rank, &part);
    MPI_Comm_rank(part, &rank);
    MPI_Comm_size(part, &ranks);
    expect_ok(shc_comm_create_mpi(part, NULL, &comm));
    MPI_Comm_free(&part);
    expect_equal(shc_comm_rank(comm), rank);
    expect_equal(shc_comm_size(comm), ranks);
    trial_run(comm, (trial_spec){.count = 100003, .non_blocking = true});
    expect_ok(shc_comm_destroy(comm));
}

static void *refused_barrier(void *comm)
{
    bool refused =
        shc_barrier(comm, NULL) == SHC_ERR_STATE && strstr(shc_last_error(), "main thread") != NULL;
    return refused ? comm : NULL;
}

static void a_thread_that_may_not_call_mpi_is_refused(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    pthread_t thread;
    void *refused = NULL;
    expect_equal(pthread_create(&thread, NULL, refused_barrier, comm), 0);
    pthread_join(thread, &refused);
    expect(refused != NULL, "another thread than MPI's main one was let in");
    expect_ok(shc_barrier(comm, NULL));
    expect_ok(shc_comm_destroy(comm));
}

/* Rank 0 comes to the second creation only once its call has ended, which takes the others. */
static void creation_advances_pending_calls(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    trial *call =
        trial_create(comm, (trial_spec){.kind = ALL_REDUCE, .count = MIB, .non_blocking = true});
    expect_ok(trial_start(call));
    if (self->rank == 0) {
        expect_ok(shc_wait(trial_request(call)));
    }
    shc_comm *second = rank_open(self, NULL);
    expect_ok(shc_wait(trial_request(call)));
    trial_free(call);
    expect_ok(shc_comm_destroy(second));
    expect_ok(shc_comm_destroy(comm));
}

static void a_bad_mpi_communicator_is_refused(const test_rank *self)
{
    shc_comm *comm = NULL;
    MPI_Comm bridge;
    expect_error(shc_comm_create_mpi(MPI_COMM_NULL, NULL, &comm), SHC_ERR_ARGUMENT,
                 "MPI_COMM_NULL");
    expect_error(shc_comm_create_mpi(MPI_COMM_SELF, NULL, NULL), SHC_ERR_ARGUMENT, "comm");
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - self->rank, 0, &bridge);
    expect_error(shc_comm_create_mpi(bridge, NULL, &comm), SHC_ERR_ARGUMENT, "intercommunicator");
    MPI_Comm_free(&bridge);
    expect(comm == NULL, "a refused call gave a communicator");
}

/* It cannot say which rank is absent: MPI does not tell, and until all have come there is only the
 * program's communicator, where a message of ours could match one of its receives. */
static void creation_without_a_rank_times_out(const test_rank *self)
{
    shc_comm *comm = NULL;
    if (self->rank != 1) {
        expect_error(rank_try_open(self, SETTINGS("SHC_TIMEOUT=1"), &comm), SHC_ERR_TIMEOUT,
                     "for all 3 ranks to create");
    }
    expect(comm == NULL, "a failed creation gave a communicator");
}

/* NCCL 342 */
static void shared_memory_may_be_larger_than_dev_shm(const test_rank *self)
{
    struct statvfs shm;
    expect(statvfs("/dev/shm", &shm) == 0 && shm.f_blocks * shm.f_frsize <= 64 * MIB,
           "/dev/shm is not small");
    shc_comm *comm = rank_open(self, NULL);
    trial_run(comm, (trial_spec){.kind = ALL_REDUCE,
                                 .count = 96 * MIB / sizeof(float),
                                 .in_place = true,
                                 .memory = SHARED_MEMORY});
    expect_ok(shc_comm_destroy(comm));
}

static void calls_across_namesakes(const test_rank *self, shc_comm *comm)
{
    (void)self;
    expect(strcmp(shc_comm_settings(comm)->host, "twin") == 0, "the hosts have their own names");
    trial_run(comm, (trial_spec){.kind = ALL_REDUCE, .count = 300007, .memory = SHARED_MEMORY});
}

/* rank_open() checks that there are two hosts. */
static void hosts_of_one_name_that_share_no_memory_are_told_apart(const test_rank *self)
{
    rank_try_algorithms(self, "SHC_HOST=twin", calls_across_namesakes);
}

const rank_case mpi_cases[] = {
    {CASE(a_wait_keeps_the_programs_own_messages_moving), .on = ON_2 | ON_2X2 | ON_FUNNELED},
    {CASE(a_wildcard_receive_never_takes_the_librarys_messages), .on = ON_EACH_TRANSPORT},
    {CASE(the_ranks_are_those_of_an_mpi_communicator_that_may_be_freed), .on = ON_EACH_TRANSPORT},
    {CASE(a_thread_that_may_not_call_mpi_is_refused), .on = ON_FUNNELED},
    {CASE(creation_advances_pending_calls), .on = ON_FUNNELED},
    {CASE(a_bad_mpi_communicator_is_refused), .on = ON_2},
    {CASE(creation_without_a_rank_times_out), .on = ON_LAST_USE},
    {CASE(shared_memory_may_be_larger_than_dev_shm), .on = ON_SMALL_SHM},
    {CASE(hosts_of_one_name_that_share_no_memory_are_told_apart), .on = ON_SAME_NAME},
    {0},
};
