/* Cases of what goes on round an accelerated call: messages, communicators and threads. */
#include <pthread.h>

#include "preload/use/job.h"

/* ---- Pending messages ---- */

enum {
    MESSAGE_INTS = 1 << 20
};

/* The last rank joins the collective only once its message with rank 0 is through. With gaps in
 * it, neither rank can move the data without the other. */
static void exchange_across_a_collective(bool first_sends)
{
    int rank = rank_in(MPI_COMM_WORLD);
    int last = size_of(MPI_COMM_WORLD) - 1;
    MPI_Datatype type;
    MPI_Type_vector(MESSAGE_INTS / 64, 64, 65, MPI_INT, &type);
    MPI_Type_commit(&type);
    buffer wanted = buffer_make(MESSAGE_INTS / 64 * 65 * sizeof(int));
    buffer recv = buffer_make(wanted.bytes);
    for (size_t i = 0; i < MESSAGE_INTS; i++) {
        ((int *)wanted.data)[i + i / 64] = (int)noise(0, i);
    }
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0 && first_sends) {
        MPI_Isend(wanted.data, 1, type, last, 0, MPI_COMM_WORLD, &request);
    } else if (rank == 0) {
        MPI_Irecv(recv.data, 1, type, last, 0, MPI_COMM_WORLD, &request);
    } else if (rank == last && first_sends) {
        MPI_Recv(recv.data, 1, type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (rank == last) {
        MPI_Ssend(wanted.data, 1, type, 0, 0, MPI_COMM_WORLD);
    }
    try_sum(MPI_COMM_WORLD, LARGE_BYTES, ON_SHARDCOLL);
    if (rank == 0) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (rank == (first_sends ? last : 0)) {
        expect_same_bytes(recv.data, wanted.data, wanted.bytes, "the message");
    }
    buffer_free(wanted, "the message");
    buffer_free(recv, "the message");
    MPI_Type_free(&type);
}

void a_pending_send_keeps_moving(void)
{
    exchange_across_a_collective(true);
}

void a_pending_receive_keeps_moving(void)
{
    exchange_across_a_collective(false);
}

/* ---- Derived communicators ---- */

/* A communicator of one rank is never watched. */
static route route_on(MPI_Comm comm)
{
    return size_of(comm) > 1 ? ON_SHARDCOLL : ANYWHERE;
}

/* Takes a new communicator past the point at which acceleration starts. */
static void make_busy(MPI_Comm comm)
{
    enum {
        CALLS = 8
    };
    bool has_started = try_sum(comm, LARGE_BYTES, ON_MPI);
    for (int i = 0; i < CALLS && !has_started; i++) {
        has_started = try_sum(comm, START_BYTES / CALLS, ANYWHERE);
    }
    try_sum(comm, LARGE_BYTES, route_on(comm));
}

void derived_communicators_start_once_they_are_busy(void)
{
    int rank = rank_in(MPI_COMM_WORLD);
    MPI_Comm comms[3];
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &comms[0]);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comms[1]);
    MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){size_of(MPI_COMM_WORLD)}, (int[]){1}, 1, &comms[2]);
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        make_busy(comms[i]);
    }
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        try_all_reductions(comms[i], route_on(comms[i]));
        try_both_gathers(comms[i], route_on(comms[i]));
        MPI_Comm_free(&comms[i]);
    }
}

static int copies;
static int deletions;

static int count_copy(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *is_copied)
{
    (void)comm, (void)key, (void)extra;
    *(void **)copy = value;
    *is_copied = 1;
    copies++;
    return MPI_SUCCESS;
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm, (void)key, (void)value, (void)extra;
    deletions++;
    return MPI_SUCCESS;
}

void attribute_callbacks_are_called_as_without_the_plugin(void)
{
    int key;
    MPI_Comm copy;
    MPI_Comm_create_keyval(count_copy, count_deletion, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, &copies);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    make_busy(copy);
    expect(copies == 1 && deletions == 0, "%d copies and %d deletions", copies, deletions);
    MPI_Comm_free(&copy);
    MPI_Comm_delete_attr(MPI_COMM_WORLD, key);
    MPI_Comm_free_keyval(&key);
    expect(copies == 1 && deletions == 2, "%d copies and %d deletions", copies, deletions);
}

/* Open MPI lets this pass, and programs rely on it. */
void only_some_ranks_free_a_communicator(void)
{
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    make_busy(copy);
    if (rank_in(copy) % 2 == 0) {
        MPI_Comm_free(&copy);
    }
    try_all_reductions(MPI_COMM_WORLD, ON_SHARDCOLL);
}

/* ---- Threads ---- */

static void *use_communicator(void *argument)
{
    MPI_Comm *comm = argument;
    make_busy(*comm);
    try_all_reductions(*comm, ON_SHARDCOLL);
    try_both_gathers(*comm, ON_SHARDCOLL);
    MPI_Comm_free(comm);
    return NULL;
}

void threads_use_different_communicators(void)
{
    MPI_Comm comms[2];
    pthread_t threads[COUNT_OF(comms)];
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        expect(pthread_create(&threads[i], NULL, use_communicator, &comms[i]) == 0, "no thread");
    }
    for (int round = 0; round < 5; round++) {
        try_all_reductions(MPI_COMM_WORLD, ON_SHARDCOLL);
    }
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        pthread_join(threads[i], NULL);
    }
}
