/* Correct programs that use all of MPI's point-to-point calls, and look at all that those return.
 * Each rank sends to the next. */
#include <string.h>

#include "preload/watch/job.h"

enum {
    TAG = 5,
    MODES = 4, /* standard, synchronous, buffered, ready */
    BATCH = 6,
    WAY_FREE = 8 /* the last way to end a request */
};

static int next(void)
{
    return rank_after(self.rank, 1);
}

static int previous(void)
{
    return rank_after(self.rank, -1);
}

static void expect_status(const MPI_Status *status, int source, int tag, int count)
{
    int received;
    MPI_Get_count(status, MPI_INT, &received);
    EXPECT(status->MPI_SOURCE == source && status->MPI_TAG == tag && received == count);
}

static void every_send_mode_in_every_form(void)
{
    typedef int blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
    typedef int requesting(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    blocking *const sends[MODES] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    requesting *const posts[MODES] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    requesting *const inits[MODES] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init,
                                      MPI_Rsend_init};
    static char space[4 * (sizeof(int) + MPI_BSEND_OVERHEAD)];
    MPI_Buffer_attach(space, sizeof space);
    for (int mode = 0; mode < MODES; mode++) {
        int got[4] = {-1, -1, -1, -1};
        MPI_Request receives[4];
        MPI_Request request;
        for (int i = 0; i < 4; i++) {
            MPI_Irecv(&got[i], 1, MPI_INT, previous(), TAG, MPI_COMM_WORLD, &receives[i]);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        sends[mode](&self.rank, 1, MPI_INT, next(), TAG, MPI_COMM_WORLD);
        posts[mode](&self.rank, 1, MPI_INT, next(), TAG, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        inits[mode](&self.rank, 1, MPI_INT, next(), TAG, MPI_COMM_WORLD, &request);
        for (int start = 0; start < 2; start++) {
            MPI_Start(&request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
        MPI_Status statuses[4];
        MPI_Waitall(4, receives, statuses);
        for (int i = 0; i < 4; i++) {
            EXPECT(got[i] == previous() && receives[i] == MPI_REQUEST_NULL);
            expect_status(&statuses[i], previous(), TAG, 1);
        }
    }
    MPI_Buffer_detach(&(void *){NULL}, &(int){0});
}

/* Ends some of the requests in one of nine ways, and returns how many. */
static int complete_some(int way, MPI_Request *requests, int *indices, MPI_Status *statuses)
{
    MPI_Status *one = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : statuses;
    int done = 1;
    int first = 0;
    while (requests[first] == MPI_REQUEST_NULL) {
        first++;
    }
    for (int i = 0; i < BATCH; i++) {
        indices[i] = first + i;
    }
    switch (way) {
    case 0:
        MPI_Wait(&requests[first], one);
        return 1;
    case 1:
        MPI_Test(&requests[first], &done, one);
        return done;
    case 2:
        MPI_Waitany(BATCH, requests, indices, one);
        return 1;
    case 3:
        MPI_Testany(BATCH, requests, indices, &done, one);
        return done;
    case 4:
        MPI_Waitsome(BATCH, requests, &done, indices, statuses);
        return done;
    case 5:
        MPI_Testsome(BATCH, requests, &done, indices, statuses);
        return done;
    case 6:
        MPI_Waitall(BATCH, requests, statuses);
        return BATCH;
    case 7:
        MPI_Testall(BATCH, requests, &done, statuses);
        return done ? BATCH : 0;
    default:
        MPI_Request_get_status(requests[first], &done, one);
        return done && MPI_Request_free(&requests[first]) == MPI_SUCCESS;
    }
}

/* The receives have wildcards, so the plugin needs their statuses even if the program does not. */
static void complete_batch(int way, MPI_Status *statuses)
{
    MPI_Request requests[BATCH];
    int got[BATCH];
    int indices[BATCH];
    for (int i = 0; i < BATCH; i++) {
        MPI_Irecv(&got[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[i]);
    }
    for (int i = 0; i < BATCH; i++) {
        MPI_Send(&i, 1, MPI_INT, next(), TAG + i, MPI_COMM_WORLD);
    }
    for (int ended = 0; ended < BATCH;) {
        int count = complete_some(way, requests, indices, statuses);
        for (int i = 0; i < count; i++, ended++) {
            EXPECT(got[indices[i]] == indices[i] && requests[indices[i]] == MPI_REQUEST_NULL);
            if (statuses != MPI_STATUSES_IGNORE) {
                expect_status(&statuses[i], previous(), TAG + indices[i], 1);
            }
        }
    }
}

static void every_wait_and_test(void)
{
    for (int way = 0; way < WAY_FREE; way++) {
        MPI_Status statuses[BATCH];
        complete_batch(way, statuses);
        complete_batch(way, MPI_STATUSES_IGNORE);
    }
}

static void ended_requests_are_freed(void)
{
    MPI_Status statuses[BATCH];
    complete_batch(WAY_FREE, statuses);
}

static void every_probe(void)
{
    MPI_Request sends[4];
    for (int i = 0; i < 4; i++) {
        MPI_Isend(large_send, i + 1, MPI_INT, next(), TAG + i, MPI_COMM_WORLD, &sends[i]);
    }
    MPI_Status status;
    MPI_Message message;
    MPI_Request request;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    expect_status(&status, previous(), TAG, 1);
    for (int is_there = 0; !is_there;) {
        MPI_Iprobe(previous(), TAG + 1, MPI_COMM_WORLD, &is_there, &status);
    }
    expect_status(&status, previous(), TAG + 1, 2);

    MPI_Mprobe(MPI_ANY_SOURCE, TAG + 2, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(large_recv, 10, MPI_INT, &message, &status);
    expect_status(&status, previous(), TAG + 2, 3);
    for (int is_there = 0; !is_there;) {
        MPI_Improbe(previous(), TAG + 3, MPI_COMM_WORLD, &is_there, &message, MPI_STATUS_IGNORE);
    }
    MPI_Imrecv(large_recv, 10, MPI_INT, &message, &request);
    MPI_Wait(&request, &status);
    expect_status(&status, previous(), TAG + 3, 4);
    EXPECT(message == MPI_MESSAGE_NULL);

    MPI_Recv(large_recv, 10, MPI_INT, MPI_ANY_SOURCE, TAG + 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(large_recv, 10, MPI_INT, previous(), MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    expect_status(&status, previous(), TAG, 1);
    MPI_Waitall(4, sends, MPI_STATUSES_IGNORE);
}

static void ranks_exchange_with_others_and_themselves(void)
{
    MPI_Status status;
    int value = -1;
    MPI_Sendrecv(&self.rank, 1, MPI_INT, next(), TAG, &value, 1, MPI_INT, MPI_ANY_SOURCE, TAG,
                 MPI_COMM_WORLD, &status);
    expect_status(&status, previous(), TAG, 1);
    MPI_Sendrecv_replace(&value, 1, MPI_INT, previous(), TAG + 1, next(), MPI_ANY_TAG,
                         MPI_COMM_WORLD, &status);
    expect_status(&status, next(), TAG + 1, 1);
    EXPECT(value == self.rank);
    MPI_Sendrecv(large_send, LARGE_COUNT, MPI_INT, 0, TAG, large_recv, LARGE_COUNT, MPI_INT, 0, TAG,
                 MPI_COMM_SELF, &status);
    expect_status(&status, 0, TAG, LARGE_COUNT);
#if OMPI_MAJOR_VERSION >= 5
    MPI_Request request;
    MPI_Isendrecv(&self.rank, 1, MPI_INT, next(), TAG, &value, 1, MPI_INT, previous(), TAG,
                  MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(value == previous());
    MPI_Isendrecv_replace(&value, 1, MPI_INT, previous(), TAG, next(), TAG, MPI_COMM_WORLD,
                          &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(value == self.rank);
#endif
}

/* Open MPI gives many of these one and the same request. */
static void messages_go_to_the_null_process(void)
{
    MPI_Status statuses[4];
    MPI_Request requests[4];
    MPI_Message message;
    MPI_Ssend(large_send, 1, MPI_INT, MPI_PROC_NULL, TAG, MPI_COMM_WORLD);
    MPI_Recv(large_recv, 1, MPI_INT, MPI_PROC_NULL, TAG, MPI_COMM_WORLD, &statuses[0]);
    MPI_Probe(MPI_PROC_NULL, TAG, MPI_COMM_WORLD, &statuses[1]);
    MPI_Mprobe(MPI_PROC_NULL, TAG, MPI_COMM_WORLD, &message, &statuses[2]);
    EXPECT(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(large_recv, 1, MPI_INT, &message, &statuses[3]);
    for (int i = 0; i < 4; i++) {
        expect_status(&statuses[i], MPI_PROC_NULL, MPI_ANY_TAG, 0);
    }
    MPI_Irecv(large_recv, 1, MPI_INT, MPI_PROC_NULL, TAG, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(large_send, 1, MPI_INT, MPI_PROC_NULL, TAG, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(&self.rank, 1, MPI_INT, next(), TAG, MPI_COMM_WORLD, &requests[2]);
    MPI_Recv_init(large_recv, 1, MPI_INT, MPI_PROC_NULL, TAG, MPI_COMM_WORLD, &requests[3]);
    MPI_Start(&requests[3]);
    receive_rank(previous(), TAG);
    MPI_Waitall(4, requests, statuses);
    expect_status(&statuses[0], MPI_PROC_NULL, MPI_ANY_TAG, 0);
    MPI_Request_free(&requests[3]);
}

static void null_and_inactive_requests_are_complete(void)
{
    MPI_Request requests[2] = {MPI_REQUEST_NULL};
    MPI_Status status;
    int indices[2];
    int result;
    MPI_Recv_init(large_recv, 1, MPI_INT, previous(), TAG, MPI_COMM_WORLD, &requests[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Wait(&requests[i], &status);
        expect_status(&status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
        MPI_Test(&requests[i], &result, MPI_STATUS_IGNORE);
        EXPECT(result);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Waitall(0, NULL, MPI_STATUSES_IGNORE);
    MPI_Waitany(2, requests, indices, MPI_STATUS_IGNORE);
    EXPECT(indices[0] == MPI_UNDEFINED);
    MPI_Testany(2, requests, indices, &result, MPI_STATUS_IGNORE);
    EXPECT(indices[0] == MPI_UNDEFINED && result);
    MPI_Waitsome(2, requests, &result, indices, MPI_STATUSES_IGNORE);
    EXPECT(result == MPI_UNDEFINED);
    MPI_Testsome(2, requests, &result, indices, MPI_STATUSES_IGNORE);
    EXPECT(result == MPI_UNDEFINED && requests[1] != MPI_REQUEST_NULL);
    MPI_Request_free(&requests[1]);
}

static bool cancel(MPI_Request *request)
{
    MPI_Status status;
    int is_cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    return is_cancelled;
}

static void receives_are_cancelled(void)
{
    MPI_Request request;
    MPI_Irecv(large_recv, 1, MPI_INT, MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &request);
    EXPECT(cancel(&request));
    MPI_Irecv(large_recv, 1, MPI_INT, previous(), TAG, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Recv_init(large_recv, 1, MPI_INT, previous(), TAG, MPI_COMM_WORLD, &request);
    MPI_Start(&request);
    EXPECT(cancel(&request));
    MPI_Barrier(MPI_COMM_WORLD);

    /* This time it is too late. */
    MPI_Start(&request);
    send_rank(next(), TAG);
    send_rank(next(), TAG + 1);
    receive_rank(previous(), TAG + 1);
    EXPECT(!cancel(&request) && large_recv[0] == previous());
    MPI_Request_free(&request);
}

static int query(void *calls, MPI_Status *status)
{
    ++*(int *)calls;
    status->MPI_SOURCE = 41;
    status->MPI_TAG = 42;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_INT, 43);
}

static int release(void *calls)
{
    *(int *)calls += 100;
    return MPI_SUCCESS;
}

static int refuse_to_cancel(void *calls, int is_complete)
{
    (void)calls;
    (void)is_complete;
    return MPI_SUCCESS;
}

static void a_generalized_request_is_among_others(void)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int calls = 0;
    int index;
    MPI_Grequest_start(query, release, refuse_to_cancel, &calls, &requests[0]);
    MPI_Irecv(large_recv, 1, MPI_INT, previous(), TAG, MPI_COMM_WORLD, &requests[1]);
    send_rank(next(), TAG);
    MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    EXPECT(index == 1 && calls == 0);
    MPI_Grequest_complete(requests[0]);
    MPI_Waitall(2, requests, statuses);
    expect_status(&statuses[0], 41, 42, 43);
    EXPECT(calls > 100 && calls < 200);
}

static void thousands_of_messages_are_pending_at_once(void)
{
    enum {
        PENDING = 3000
    };
    static MPI_Request requests[2][PENDING];
    for (int i = 0; i < PENDING; i++) {
        large_send[i] = i;
        MPI_Irecv(&large_recv[i], 1, MPI_INT, previous(), i, MPI_COMM_WORLD, &requests[0][i]);
    }
    for (int i = 0; i < PENDING; i++) {
        MPI_Issend(&large_send[i], 1, MPI_INT, next(), i, MPI_COMM_WORLD, &requests[1][i]);
    }
    MPI_Waitall(PENDING, requests[1], MPI_STATUSES_IGNORE);
    MPI_Waitall(PENDING, requests[0], MPI_STATUSES_IGNORE);
    EXPECT(memcmp(large_send, large_recv, PENDING * sizeof(int)) == 0);
}

const scenario message_scenarios[] = {
    {SCENARIO(every_send_mode_in_every_form)},
    {SCENARIO(every_wait_and_test)},
    {SCENARIO(ended_requests_are_freed)},
    {SCENARIO(every_probe)},
    {SCENARIO(ranks_exchange_with_others_and_themselves)},
    {SCENARIO(messages_go_to_the_null_process)},
    {SCENARIO(null_and_inactive_requests_are_complete)},
    {SCENARIO(receives_are_cancelled)},
    {SCENARIO(a_generalized_request_is_among_others)},
    {SCENARIO(thousands_of_messages_are_pending_at_once)},
    {0},
};
