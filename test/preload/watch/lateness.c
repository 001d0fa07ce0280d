/* Correct programs of three ranks or more that stand still for long, in positions that look like a
 * deadlock. As a rule the pair waits, and the rank after it is late. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "preload/watch/job.h"

enum {
    LATE_PLACE = 2,
    SLOW_COUNT = 1 << 20 /* ints, which take over 4 s at 8 Mbit/s */
};

static void be_late_at(int place)
{
    if (own_place() == place) {
        sleep_ms(LATE_MS);
    }
}

/* The chosen rank's partner waits for it to end `wait`, in which it may seem to wait in turn. */
static void release_partner_after(void (*wait)(void))
{
    if (is_chosen()) {
        wait();
        send_rank(partner(), 1);
    } else if (is_in_pair()) {
        receive_rank(partner(), 1);
    }
}

static void send_late(void)
{
    be_late_at(LATE_PLACE);
    if (own_place() == LATE_PLACE) {
        send_rank(self.chosen, 0);
    }
}

static void receive_from_any(void)
{
    MPI_Probe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    receive_rank(MPI_ANY_SOURCE, 0);
}

static void a_wildcard_waits_for_a_late_rank(void)
{
    release_partner_after(receive_from_any);
    send_late();
}

/* Both of the pair wait for either the other or the late rank, which is rank `late` of `comm`. */
static void wait_for_either(MPI_Comm comm, int late)
{
    MPI_Request requests[2];
    int indices[2];
    int count = 1;
    MPI_Irecv(&large_recv[0], 1, MPI_INT, partner(), 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(&large_recv[1], 1, MPI_INT, late, 0, comm, &requests[1]);
    if (is_chosen()) {
        MPI_Waitany(2, requests, indices, MPI_STATUS_IGNORE);
    } else {
        MPI_Waitsome(2, requests, &count, indices, MPI_STATUSES_IGNORE);
    }
    EXPECT(count >= 1);
    send_rank(partner(), 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    EXPECT(large_recv[0] == partner() && large_recv[1] == rank_at(LATE_PLACE));
}

static void waits_for_any_have_one_late_hope(void)
{
    be_late_at(LATE_PLACE);
    if (is_in_pair()) {
        wait_for_either(MPI_COMM_WORLD, rank_at(LATE_PLACE));
    } else if (own_place() == LATE_PLACE) {
        send_rank(rank_at(0), 0);
        send_rank(rank_at(1), 0);
    }
}

/* Each of the pair polls for the other's message, gives up, and sends its own. */
static void ranks_poll_for_each_other_and_give_up(void)
{
    if (!is_in_pair()) {
        return;
    }
    MPI_Request request;
    MPI_Irecv(large_recv, 1, MPI_INT, partner(), 0, MPI_COMM_WORLD, &request);
    int is_done = 0;
    for (double end = MPI_Wtime() + LATE_MS / 1e3; !is_done && MPI_Wtime() < end;) {
        if (is_chosen()) {
            MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        } else {
            MPI_Testall(1, &request, &is_done, MPI_STATUSES_IGNORE);
        }
    }
    send_rank(partner(), 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* All send before they receive. Nobody takes the late rank's messages for a while, and its
 * neighbours wait with theirs unreceived. */
static void eager_sends_rely_on_buffering(void)
{
    static char space[LARGE_COUNT * sizeof(int) + MPI_BSEND_OVERHEAD];
    int next = rank_after(self.rank, 1);
    int previous = rank_after(self.rank, -1);
    MPI_Buffer_attach(space, sizeof space);
    MPI_Alltoall(large_send, 1, MPI_INT, large_recv, 1, MPI_INT, MPI_COMM_WORLD); /* connects */
    be_late_at(LATE_PLACE);
    MPI_Bsend(large_send, LARGE_COUNT, MPI_INT, next, 2, MPI_COMM_WORLD);
    send_rank(next, 0);
    send_rank(previous, 1);
    sum_ranks(MPI_COMM_WORLD);
    receive_rank(next, 1);
    receive_rank(previous, 0);
    MPI_Recv(large_recv, LARGE_COUNT, MPI_INT, previous, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    void *detached;
    int bytes;
    MPI_Buffer_detach(&detached, &bytes);
}

static void stop_the_parent_for_a_while(void)
{
    sleep_ms(200); /* it is in its receive by then, as a rule */
    kill(getppid(), SIGSTOP);
    announce("stopped", "%d", self.rank);
    sleep_ms(LATE_MS);
    kill(getppid(), SIGCONT);
}

/* Each of the pair is in a receive from the other, but one of those has its message waiting. */
static void a_message_waits_for_a_stopped_receiver(void)
{
    if (is_chosen()) {
        pid_t child = in_a_child(stop_the_parent_for_a_while);
        receive_rank(partner(), 0);
        send_rank(partner(), 1);
        waitpid(child, NULL, 0);
    } else if (is_in_pair()) {
        await("stopped", 1);
        send_rank(partner(), 0);
        receive_rank(partner(), 1);
    }
}

static void add_slowly(void *input, void *sum, int *count, MPI_Datatype *type)
{
    static bool has_slept;
    if (!has_slept && is_chosen()) {
        has_slept = true;
        sleep_ms(LATE_MS);
    }
    MPI_Reduce_local(input, sum, *count, *type, MPI_SUM);
}

/* The others leave the reduction and wait for its root, which is still in there. */
static void an_operator_keeps_a_rank_in_a_finished_collective(void)
{
    MPI_Op op;
    int sum = 0;
    MPI_Op_create(add_slowly, 1, &op);
    MPI_Reduce(&(int){1}, &sum, 1, MPI_INT, op, self.chosen, MPI_COMM_WORLD);
    MPI_Bcast(&sum, 1, MPI_INT, self.chosen, MPI_COMM_WORLD);
    EXPECT(sum == self.ranks);
    MPI_Op_free(&op);
}

/* The chosen rank has joined the barrier without waiting, so the others do not wait for it. */
static void a_pending_collective_waits_for_a_late_rank(void)
{
    MPI_Request request;
    be_late_at(LATE_PLACE);
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    if (is_chosen()) {
        receive_rank(partner(), 0);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (own_place() == 1) {
        send_rank(partner(), 0);
    }
}

/* ---- Programs that end only because Open MPI does not synchronise a collective. The chosen rank
 * waits in it for the late rank, and its partner makes the call only once it has come out. ---- */

static void precede_partner_in(void (*collective)(void))
{
    be_late_at(LATE_PLACE);
    release_partner_after(collective);
    if (!is_chosen()) {
        collective();
    }
}

static void broadcast_from_the_late_rank(void)
{
    int value = self.rank;
    MPI_Bcast(&value, 1, MPI_INT, rank_at(LATE_PLACE), MPI_COMM_WORLD);
    EXPECT(value == rank_at(LATE_PLACE));
}

static void a_broadcast_needs_only_its_late_root(void)
{
    precede_partner_in(broadcast_from_the_late_rank);
}

static void gather_from_the_late_rank(void)
{
    int counts[MOST_RANKS] = {0};
    counts[rank_at(LATE_PLACE)] = 1;
    MPI_Gatherv(&self.rank, counts[self.rank], MPI_INT, large_recv, counts, (int[MOST_RANKS]){0},
                MPI_INT, self.chosen, MPI_COMM_WORLD);
    EXPECT(!is_chosen() || large_recv[0] == rank_at(LATE_PLACE));
}

static void a_gatherv_needs_only_the_late_rank(void)
{
    precede_partner_in(gather_from_the_late_rank);
}

/* ---- Calls that are not watched ---- */

/* The pair is one side. Its ranks and tags mean other things there than in the world. */
static void an_intercommunicator_has_a_late_rank(void)
{
    MPI_Comm side;
    MPI_Comm bridge;
    MPI_Comm merged;
    MPI_Comm_split(MPI_COMM_WORLD, is_in_pair(), own_place(), &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank_at(is_in_pair() ? LATE_PLACE : 0), 9,
                         &bridge);
    be_late_at(LATE_PLACE);
    if (is_in_pair()) {
        wait_for_either(bridge, 0);
    }
    for (int to = 0; to < 2 && own_place() == LATE_PLACE; to++) {
        MPI_Send(&self.rank, 1, MPI_INT, to, 0, bridge);
    }
    int value = self.rank;
    int root = is_chosen() ? MPI_ROOT : is_in_pair() ? MPI_PROC_NULL : 0;
    MPI_Bcast(&value, 1, MPI_INT, root, bridge);
    EXPECT(value == (is_in_pair() ? self.rank : self.chosen));
    int others = 0;
    MPI_Allreduce(&(int){1}, &others, 1, MPI_INT, MPI_SUM, bridge);
    EXPECT(others == self.ranks - size_of(side));
    MPI_Intercomm_merge(bridge, is_in_pair(), &merged);
    sum_ranks(merged);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&side);
}

/* The chosen rank's partner is outside the window, and waits for it in a receive. */
static void a_window_has_a_late_rank(void)
{
    MPI_Comm sharers = open_group("sharers", own_place() != 1);
    if (own_place() == 1) {
        receive_rank(partner(), 0);
        return;
    }
    int *cell;
    MPI_Win window;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, sharers, &cell, &window);
    *cell = -1;
    MPI_Win_fence(0, window);
    int rank = rank_in(sharers);
    int size = size_of(sharers);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
    be_late_at(LATE_PLACE);
    MPI_Win_fence(0, window);
    EXPECT(*cell == (rank + size - 1) % size);

    int fetched = -1;
    MPI_Request request;
    MPI_Win_lock_all(0, window);
    MPI_Rget(&fetched, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(window);
    EXPECT(fetched == rank);
    MPI_Win_free(&window);
    MPI_Comm_free(&sharers);
    if (is_chosen()) {
        send_rank(partner(), 0);
    }
}

static void a_file_has_a_late_rank(void)
{
    char path[sizeof self.folder + 8];
    snprintf(path, sizeof path, "%s/data", self.folder);
    MPI_File file;
    be_late_at(LATE_PLACE);
    EXPECT(MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL,
                         &file) == MPI_SUCCESS);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(file, self.rank, &self.rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_sync(file);
    int next = -1;
    MPI_Request request;
    MPI_File_iread_at(file, rank_after(self.rank, 1), &next, 1, MPI_INT, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(next == rank_after(self.rank, 1));
    MPI_File_close(&file);
}

/* ---- MPI_Finalize: each of these is the last of its launch ---- */

static int clean_up(MPI_Comm comm, int key, void *library, void *unused)
{
    (void)comm;
    (void)key;
    (void)unused;
    be_late_at(0);
    if (is_chosen()) {
        send_rank(partner(), 0);
    }
    sum_ranks(*(MPI_Comm *)library);
    sum_ranks(MPI_COMM_WORLD);
    return MPI_Comm_free(library);
}

/* As libraries do. A rank that has called MPI_Finalize can so still send, and join collectives. */
static void a_callback_communicates_in_finalize(void)
{
    static MPI_Comm library;
    int key;
    library = open_group("library", true);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, clean_up, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &library);
    if (own_place() == 1) {
        receive_rank(partner(), 0);
    }
}

/* ---- For a slow link between the pair ---- */

static int slow_data[SLOW_COUNT];

static void fill_slow_data(void)
{
    for (int i = 0; i < SLOW_COUNT; i++) {
        slow_data[i] = is_chosen() ? i : 0;
    }
}

static void check_slow_data(double start)
{
    for (int i = 0; i < SLOW_COUNT; i++) {
        EXPECT(slow_data[i] == i);
    }
    EXPECT(is_chosen() || MPI_Wtime() - start > LATE_MS / 1e3); /* or the link was not slow */
}

/* Each is in a receive from the other while the data is under way. */
static void a_sender_awaits_the_answer_to_a_slow_message(void)
{
    double start = MPI_Wtime();
    fill_slow_data();
    if (is_chosen()) {
        MPI_Request request;
        MPI_Isend(slow_data, SLOW_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
        receive_rank(partner(), 1);
    } else if (is_in_pair()) {
        MPI_Recv(slow_data, SLOW_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_slow_data(start);
        send_rank(partner(), 1);
    }
}

/* The receiver has posted its receive, but waits for what comes after. */
static void a_slow_send_has_a_posted_receive(void)
{
    double start = MPI_Wtime();
    fill_slow_data();
    if (is_chosen()) {
        MPI_Ssend(slow_data, SLOW_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD);
        send_rank(partner(), 1);
    } else if (is_in_pair()) {
        MPI_Request request;
        MPI_Irecv(slow_data, SLOW_COUNT, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
                  &request);
        receive_rank(partner(), 1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_slow_data(start);
    }
}

static void a_slow_message_was_probed_and_matched(void)
{
    double start = MPI_Wtime();
    fill_slow_data();
    if (is_chosen()) {
        MPI_Send(slow_data, SLOW_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD);
        send_rank(partner(), 1);
    } else if (is_in_pair()) {
        MPI_Message message;
        MPI_Request request;
        MPI_Mprobe(partner(), 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Imrecv(slow_data, SLOW_COUNT, MPI_INT, &message, &request);
        receive_rank(partner(), 1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_slow_data(start);
    }
}

/* The receiver takes the second of two small messages first, which relies on buffering. The first
 * is held up only by the data that is queued before it. */
static void an_eager_send_is_queued_behind_a_slow_message(void)
{
    enum {
        EAGER_COUNT = 8000
    };
    double start = MPI_Wtime();
    MPI_Request request;
    fill_slow_data();
    if (is_chosen()) {
        MPI_Isend(slow_data, SLOW_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD, &request);
        receive_rank(partner(), 0);
        MPI_Send(large_send, EAGER_COUNT, MPI_INT, partner(), 1, MPI_COMM_WORLD);
        send_rank(partner(), 2);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (is_in_pair()) {
        MPI_Probe(partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(slow_data, SLOW_COUNT, MPI_INT, partner(), 0, MPI_COMM_WORLD, &request);
        send_rank(partner(), 0);
        receive_rank(partner(), 2);
        MPI_Recv(large_recv, EAGER_COUNT, MPI_INT, partner(), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_slow_data(start);
    }
}

/* As the last of a launch, its root is in MPI_Finalize long before the data has arrived. */
static void a_broadcast_is_slow(void)
{
    double start = MPI_Wtime();
    fill_slow_data();
    MPI_Bcast(slow_data, SLOW_COUNT, MPI_INT, self.chosen, MPI_COMM_WORLD);
    check_slow_data(start);
}

const scenario lateness_scenarios[] = {
    {SCENARIO(a_wildcard_waits_for_a_late_rank)},
    {SCENARIO(waits_for_any_have_one_late_hope)},
    {SCENARIO(ranks_poll_for_each_other_and_give_up)},
    {SCENARIO(eager_sends_rely_on_buffering)},
    {SCENARIO(a_message_waits_for_a_stopped_receiver)},
    {SCENARIO(an_operator_keeps_a_rank_in_a_finished_collective)},
    {SCENARIO(a_pending_collective_waits_for_a_late_rank)},
    {SCENARIO(a_broadcast_needs_only_its_late_root)},
    {SCENARIO(a_gatherv_needs_only_the_late_rank)},
    {SCENARIO(an_intercommunicator_has_a_late_rank)},
    {SCENARIO(a_window_has_a_late_rank)},
    {SCENARIO(a_file_has_a_late_rank)},
    {SCENARIO(a_callback_communicates_in_finalize)},
    {SCENARIO(a_sender_awaits_the_answer_to_a_slow_message)},
    {SCENARIO(a_slow_send_has_a_posted_receive)},
    {SCENARIO(a_slow_message_was_probed_and_matched)},
    {SCENARIO(an_eager_send_is_queued_behind_a_slow_message)},
    {SCENARIO(a_broadcast_is_slow)},
    {0},
};
