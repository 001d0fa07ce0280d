/* Sends and receives. */
#include "engine/cases.h"

#include <stdlib.h>
#include <string.h>

#include "engine/trial.h"
#include "support/allocations.h"
#include "support/numbers.h"

enum {
    GUARD_BYTES = 64,
    UNTOUCHED = 0xa5,
    LONG_COUNT = 700001 /* of i32: many slices, and not a whole number of them */
};

/* One side of a message of i32, between guards, in the rank's kind of memory. */
typedef struct side {
    bool sends;
    int peer;
    int tag;
    size_t count;
    uint32_t seed; /* of the data */
    char *memory;
    shc_request *request;
} side;

static size_t region_bytes(const side *s)
{
    return s->count * sizeof(uint32_t) + 2 * (size_t)GUARD_BYTES;
}

/* What the memory holds before the data has come, or after. To be freed. */
static char *image(const side *s, bool has_data)
{
    char *bytes = memset(rank_allocate(region_bytes(s)), UNTOUCHED, region_bytes(s));
    for (size_t i = 0; has_data && i < s->count; i++) {
        uint32_t element = s->seed * 2654435761U + (uint32_t)i;
        memcpy(bytes + GUARD_BYTES + i * sizeof element, &element, sizeof element);
    }
    return bytes;
}

static side start(shc_comm *comm, side s)
{
    char *first = image(&s, s.sends);
    s.memory = gpu_upload(first, region_bytes(&s));
    free(first);
    char *data = s.memory + GUARD_BYTES;
    expect_ok(
        s.sends
            ? shc_isend(data, s.count, SHC_I32, s.peer, s.tag, comm, GPU_OPTIONS, &s.request)
            : shc_ireceive(data, s.count, SHC_I32, s.peer, s.tag, comm, GPU_OPTIONS, &s.request));
    return s;
}

static side start_send(shc_comm *comm, int peer, int tag, size_t count, uint32_t seed)
{
    return start(comm,
                 (side){.sends = true, .peer = peer, .tag = tag, .count = count, .seed = seed});
}

static side start_receive(shc_comm *comm, int peer, int tag, size_t count, uint32_t seed)
{
    return start(comm, (side){.peer = peer, .tag = tag, .count = count, .seed = seed});
}

static void check_and_free(const side *s, bool has_data)
{
    char *wanted = image(s, has_data);
    char *got = rank_download(s->memory, region_bytes(s));
    expect(memcmp(got, wanted, region_bytes(s)) == 0,
           "the buffer of the %s of %zu elements with rank %d and tag %d is wrong",
           s->sends ? "send" : "receive", s->count, s->peer, s->tag);
    free(got);
    free(wanted);
    gpu_free(s->memory);
}

static void finish(side s)
{
    expect_ok(shc_wait(&s.request));
    check_and_free(&s, true);
}

static int next_rank(const test_rank *self)
{
    return (self->rank + 1) % self->ranks;
}

static int previous_rank(const test_rank *self)
{
    return (self->rank + self->ranks - 1) % self->ranks;
}

static void a_ring_of_messages_is_right_for_every_size(const test_rank *self)
{
    /* Around what fits in a letter, in a slice for a network, and in one for a host-mate. */
    static const size_t counts[] = {0, 1, 12, 13, 16128, 16129, 32704, 32737, LONG_COUNT};
    shc_comm *comm = rank_open(self, NULL);
    int from = previous_rank(self);
    for (uint32_t i = 0; i < SHC_COUNT_OF(counts); i++) {
        side sides[2];
        for (uint32_t turn = i; turn < i + 2; turn++) {
            sides[turn - i] =
                turn % 2 == 0 ? start_send(comm, next_rank(self), 0, counts[i],
                                           i * 100 + (uint32_t)self->rank)
                              : start_receive(comm, from, 0, counts[i], i * 100 + (uint32_t)from);
        }
        finish(sides[self->rank % 2]);
        finish(sides[1 - self->rank % 2]);
    }
    expect_ok(shc_comm_destroy(comm));
}

static void blocking_messages_pass_along_a_pipeline(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    double *shared = NULL;
    expect_ok(shc_mem_alloc(comm, LONG_COUNT * sizeof *shared, (void **)&shared));
    if (self->rank > 0) {
        expect_ok(shc_receive(shared, LONG_COUNT, SHC_F64, self->rank - 1, 3, comm, NULL));
    }
    for (size_t i = 0; i < LONG_COUNT; i++) {
        expect(shared[i] == (double)i * self->rank, "element %zu is %g", i, shared[i]);
        shared[i] += (double)i;
    }
    if (self->rank < self->ranks - 1) {
        expect_ok(shc_send(shared, LONG_COUNT, SHC_F64, self->rank + 1, 3, comm, NULL));
    }
    memset(shared, 0, LONG_COUNT * sizeof *shared); /* it is the caller's again */
    expect_ok(shc_comm_destroy(comm));
}

static void tags_are_received_in_any_order_and_each_in_its_own(const test_rank *self)
{
    enum {
        TAGS = 4,
        MESSAGES = 3 * TAGS
    };
    shc_comm *comm = rank_open(self, NULL);
    side sends[MESSAGES];
    for (uint32_t i = 0; i < MESSAGES; i++) {
        sends[i] =
            start_send(comm, next_rank(self), (int)(i % TAGS) << 28, 5 + 9000 * (size_t)i, i);
    }
    for (uint32_t tag = TAGS; tag-- > 0;) {
        for (uint32_t i = tag; i < MESSAGES; i += TAGS) {
            finish(
                start_receive(comm, previous_rank(self), (int)tag << 28, 5 + 9000 * (size_t)i, i));
        }
    }
    for (size_t i = 0; i < MESSAGES; i++) {
        finish(sends[i]);
    }
    expect_ok(shc_comm_destroy(comm));
}

/* More messages than there are tracks. Each rank posts its sides in an order of its own. */
static void messages_between_all_pairs_are_right(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    uint64_t random = (uint64_t)self->rank;
    size_t count = 2 * ((size_t)self->ranks - 1);
    for (uint32_t round = 0; round < (check_is_full() ? 30 : 2); round++) {
        side sides[2 * MOST_RANKS];
        for (size_t i = 0; i < count; i++) {
            side s = {.sends = i % 2, .peer = (self->rank + 1 + (int)i / 2) % self->ranks};
            int from = s.sends ? self->rank : s.peer;
            s.seed = (uint32_t)number_hash(round, (uint64_t)from, (uint64_t)self->rank + s.peer);
            s.count = s.seed % (round % 2 == 0 ? 150000 : 100);
            size_t place = number_draw(&random, i + 1);
            sides[i] = place < i ? sides[place] : s;
            sides[place] = s;
        }
        for (size_t i = 0; i < count; i++) {
            sides[i] = start(comm, sides[i]);
        }
        for (size_t i = count; i-- > 0;) {
            finish(sides[i]);
        }
    }
    expect_ok(shc_comm_destroy(comm));
}

/* Each wait here would last for ever if a message or a collective held up another. */
static void messages_and_collectives_pass_each_other(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    int last = self->ranks - 1;
    trial *sum = trial_create(
        comm, (trial_spec){.kind = ALL_REDUCE, .count = LONG_COUNT, .non_blocking = true});
    side early[MOST_RANKS];
    if (self->rank == 0) {
        for (int peer = 1; peer <= last; peer++) {
            early[peer] = start_send(comm, peer, 1, LONG_COUNT / 4, 1);
        }
        expect_ok(trial_start(sum));
        finish(start_send(comm, last, 2, LONG_COUNT, 2));
        finish(start_receive(comm, last, 1, 9, 3));
    } else {
        if (self->rank == last) {
            finish(start_receive(comm, 0, 2, LONG_COUNT, 2));
            finish(start_send(comm, 0, 1, 9, 3));
        }
        expect_ok(trial_start(sum));
    }
    trial_finish(sum);
    for (int peer = 1; peer <= last && self->rank == 0; peer++) {
        finish(early[peer]);
    }
    if (self->rank != 0) {
        finish(start_receive(comm, 0, 1, LONG_COUNT / 4, 1));
    }
    expect_ok(shc_comm_destroy(comm));
}

static void a_send_of_one_element_waits_for_its_receive(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    side send = start_send(comm, next_rank(self), 0, 1, 1);
    int done = -1;
    expect_ok(shc_wait_for(&send.request, 30000000, &done));
    expect(!done && send.request != NULL, "the send has ended without a receive");
    rank_meet(self);
    side receive = start_receive(comm, previous_rank(self), 0, 1, 1);
    expect_ok(shc_wait_for(&send.request, UINT64_MAX, &done));
    expect(done && send.request == NULL, "a wait without a limit has given up");
    finish(send);
    finish(receive);
    expect_ok(shc_comm_destroy(comm));
}

typedef struct handover {
    shc_comm *comm;
    side receive;
} handover;

/* The receive can end only after what the first thread does, on every rank. */
static void post_or_wait(const test_rank *self, void *argument)
{
    handover *on = argument;
    if (self->strand == 1) {
        finish(on->receive);
    } else if (self->strand == 0) {
        for (size_t i = 0; i < 20; i++) {
            trial_run(on->comm, (trial_spec){.count = 1 + 500 * i, .non_blocking = i % 2});
        }
        finish(start_send(on->comm, next_rank(self), 0, LONG_COUNT, 4));
    }
}

static void one_thread_may_wait_while_another_starts_calls(const test_rank *self)
{
    handover on = {.comm = rank_open(self, SETTINGS("SHC_THREADED=1"))};
    on.receive = start_receive(on.comm, previous_rank(self), 0, LONG_COUNT, 4);
    rank_run_strands(self, post_or_wait, &on);
    expect_ok(shc_comm_destroy(on.comm));
}

/* Nobody but its own thread looks at a funneled rank's waits, and that thread is away. */
static void a_timed_wait_that_was_given_up_is_no_part_of_a_deadlock(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    int last = self->ranks - 1;
    if (self->rank == 0) {
        side answer = start_receive(comm, last, 0, 5, 8);
        int done;
        expect_ok(shc_wait_for(&answer.request, 100000000, &done));
        rank_meet(self);
        rank_sleep_ms(2000); /* in which the other's stall is surveyed */
        finish(start_send(comm, last, 0, 5, 9));
        finish(answer);
    } else {
        rank_meet(self);
    }
    if (self->rank == last) {
        finish(start_receive(comm, 0, 0, 5, 9));
        finish(start_send(comm, 0, 0, 5, 8));
    }
    expect_ok(shc_comm_destroy(comm));
}

/* The message that is not in that memory could not end before the free does. */
static void shared_memory_is_freed_once_its_messages_have_ended(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    int32_t *shared = NULL;
    size_t count = 4 * (size_t)LONG_COUNT;
    expect_ok(shc_mem_alloc(comm, 2 * count * sizeof *shared, (void **)&shared));
    side elsewhere = start_receive(comm, previous_rank(self), 1, 3, 4);
    shc_request *send;
    shc_request *receive;
    expect_ok(shc_isend(shared, count, SHC_I32, next_rank(self), 0, comm, NULL, &send));
    expect_ok(
        shc_ireceive(shared + count, count, SHC_I32, previous_rank(self), 0, comm, NULL, &receive));
    expect_ok(shc_mem_free(comm, shared));
    expect_ok(shc_wait(&send));
    expect_ok(shc_wait(&receive));
    finish(start_send(comm, next_rank(self), 1, 3, 4));
    finish(elsewhere);
    expect_ok(shc_comm_destroy(comm));
}

static void freeing_the_memory_of_a_message_with_no_match_is_a_deadlock(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    int32_t *shared = NULL;
    shc_request *send;
    expect_ok(shc_mem_alloc(comm, 8 * sizeof *shared, (void **)&shared));
    expect_ok(self->rank == 0 ? shc_isend(shared + 6, 2, SHC_I32, 1, 5, comm, NULL, &send)
                              : SHC_OK);
    expect_error(shc_mem_free(comm, shared), SHC_ERR_DEADLOCK,
                 "send of i32 x 2 to rank 1 with tag 5", "shc_mem_free");
    expect_error(shc_comm_destroy(comm), SHC_ERR_DEADLOCK, "tag 5");
}

static void destroy_finishes_messages_that_match(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    side send = start_send(comm, next_rank(self), 0, LONG_COUNT, 5);
    side receive = start_receive(comm, previous_rank(self), 0, LONG_COUNT, 5);
    expect_ok(shc_comm_destroy(comm));
    check_and_free(&send, true);
    check_and_free(&receive, true);
}

static void destroy_names_a_message_that_has_no_match(const test_rank *self)
{
    for (int turn = 0; turn < 4; turn++) {
        shc_comm *comm = rank_open(self, SETTINGS("SHC_THREADED=1"));
        side lone = {
            .sends = turn % 2, .peer = turn < 2 ? 1 : self->ranks - 1, .tag = 77, .count = 6};
        lone = self->rank == 0 ? start(comm, lone) : lone;
        expect_error(shc_comm_destroy(comm), SHC_ERR_MISMATCH,
                     lone.sends ? "rank 0's send of i32 x 6 to"
                                : "rank 0's receive of i32 x 6 from",
                     "tag 77");
        if (self->rank == 0) {
            check_and_free(&lone, lone.sends);
        }
        rank_meet(self);
    }
}

/* Every rank finds it out as a receiver before it does as a sender. */
static void a_ring_whose_counts_differ_is_a_mismatch(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    side send = start_send(comm, next_rank(self), 0, 1001, 6);
    side receive = start_receive(comm, previous_rank(self), 0, 1000, 6);
    expect_error(shc_wait(&receive.request), SHC_ERR_MISMATCH, "a message", "i32 x 1001 sent",
                 "i32 x 1000 expected");
    expect_error(shc_wait(&send.request), SHC_ERR_MISMATCH, "a message");
    check_and_free(&send, true);
    check_and_free(&receive, false);
    expect_error(shc_comm_destroy(comm), SHC_ERR_MISMATCH, "a message");
}

static void timed_waits_for_other_tags_are_a_deadlock(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    if (self->rank > 1) {
        expect_error(shc_comm_destroy(comm), SHC_ERR_DEADLOCK, "tag 1");
        return;
    }
    side s = start(
        comm,
        (side){.sends = self->rank == 0, .peer = 1 - self->rank, .tag = self->rank, .count = 2});
    shc_status status = SHC_OK;
    for (int done = 0; !done;) {
        status = shc_wait_for(&s.request, 10000000, &done);
    }
    expect_error(status, SHC_ERR_DEADLOCK, "send of i32 x 2 to rank 1 with tag 0",
                 "receive of i32 x 2 from rank 0 with tag 1");
    check_and_free(&s, s.sends);
    expect_error(shc_comm_destroy(comm), SHC_ERR_DEADLOCK, "tag 1");
}

/* The abort meets some messages midway, and others that have no match. */
static void an_abort_ends_pending_messages(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    side sides[] = {start_receive(comm, previous_rank(self), 0, LONG_COUNT, 7),
                    start_receive(comm, previous_rank(self), 1, 3, 7),
                    start_send(comm, next_rank(self), 2, 3, 7)};
    rank_meet(self);
    shc_request *send = NULL;
    void *data = gpu_allocate(LONG_COUNT * sizeof(int32_t));
    (void)shc_isend(data, LONG_COUNT, SHC_I32, next_rank(self), 0, comm, GPU_OPTIONS, &send);
    if (self->rank == 0) {
        expect_ok(shc_comm_abort(comm, "enough"));
    }
    for (size_t i = 1; i < SHC_COUNT_OF(sides); i++) {
        expect_error(shc_wait(&sides[i].request), SHC_ERR_ABORTED, "enough");
        check_and_free(&sides[i], sides[i].sends);
    }
    (void)shc_wait(&send);
    (void)shc_wait(&sides[0].request);
    gpu_free(sides[0].memory);
    gpu_free(data);
    expect_error(shc_comm_destroy(comm), SHC_ERR_ABORTED, "enough");
}

static void repeated_messages_and_all_to_alls_allocate_nothing(const test_rank *self)
{
    static _Thread_local int32_t data[2][40000];
    shc_comm *comm = rank_open(self, NULL);
    trial *uneven = trial_create(comm, (trial_spec){.kind = ALL_TO_ALL_V, .count = 100});
    allocations before = {0};
    for (int round = 0; round < 12; round++) {
        shc_request *send;
        before = round == 2 ? allocations_so_far(self) : before;
        expect_ok(shc_isend(data[0], SHC_COUNT_OF(data[0]), SHC_I32, next_rank(self), 0, comm, NULL,
                            &send));
        expect_ok(shc_receive(data[1], SHC_COUNT_OF(data[1]), SHC_I32, previous_rank(self), 0, comm,
                              NULL));
        expect_ok(shc_wait(&send));
        expect_ok(trial_call(uneven));
    }
    expect_equal(allocations_so_far(self).calls - before.calls, 0);
    trial_finish(uneven);
    expect_ok(shc_comm_destroy(comm));
}

static void bad_arguments_of_messages_are_named(const test_rank *self)
{
    shc_comm *comm = rank_open(self, NULL);
    const shc_status bad = SHC_ERR_ARGUMENT;
    int peer = next_rank(self);
    float value = 0;
    shc_request *none = NULL;
    shc_options converts = SHC_OPTIONS_INIT;
    converts.output_dtype = SHC_BF16;
    expect_error(shc_send(&value, 1, SHC_F32, self->rank, 0, comm, NULL), bad, "send",
                 "is the caller");
    expect_error(shc_send(&value, 1, SHC_F32, self->ranks, 0, comm, NULL), bad, "peer");
    expect_error(shc_receive(&value, 1, SHC_F32, -1, 0, comm, NULL), bad, "receive", "peer is -1");
    expect_error(shc_send(&value, 1, SHC_F32, peer, -2, comm, NULL), bad, "tag is -2");
    expect_error(shc_send(NULL, 1, SHC_F32, peer, 0, comm, NULL), bad, "buffer is NULL");
    expect_error(shc_send(&value, SIZE_MAX, SHC_F32, peer, 0, comm, NULL), bad, "count");
    expect_error(shc_receive(&value, 1, 0, peer, 0, comm, NULL), bad, "dtype");
    expect_error(shc_receive(&value, 1, SHC_F32, peer, 0, comm, &converts), bad, "cannot convert");
    expect_error(shc_receive(&value, 1, SHC_F32, peer, 0, NULL, NULL), bad, "comm is NULL");
    expect_error(shc_isend(&value, 1, SHC_F32, peer, 0, comm, NULL, NULL), bad, "request is NULL");
    expect_error(shc_wait_for(&none, 1, NULL), bad, "done");
    expect_ok(shc_comm_destroy(comm));
}

#define ON_SEVERAL (ON_ALL & ~ON_1)

const rank_case message_cases[] = {
    {CASE(a_ring_of_messages_is_right_for_every_size), .on = ON_2 | ON_EACH_TRANSPORT | ON_FUNNELED,
     .full_on = ON_SEVERAL},
    {CASE(blocking_messages_pass_along_a_pipeline), .on = ON_2X2, .full_on = ON_EACH_TRANSPORT},
    {CASE(tags_are_received_in_any_order_and_each_in_its_own), .on = ON_2 | ON_3_1_2,
     .full_on = ON_SEVERAL},
    {CASE(messages_between_all_pairs_are_right), .on = ON_7 | ON_3_1_2,
     .full_on = ON_SEVERAL | ON_FUNNELED},
    {CASE(messages_and_collectives_pass_each_other), .on = ON_EACH_TRANSPORT | ON_FUNNELED,
     .full_on = ON_SEVERAL},
    {CASE(a_send_of_one_element_waits_for_its_receive), .on = ON_2X2, .full_on = ON_3_1_2},
    {CASE(one_thread_may_wait_while_another_starts_calls), .on = ON_3 | ON_2X2},
    {CASE(a_timed_wait_that_was_given_up_is_no_part_of_a_deadlock), .on = ON_FUNNELED,
     .full_on = ON_2, .is_host_only = true},
    {CASE(shared_memory_is_freed_once_its_messages_have_ended), .on = ON_2X2,
     .full_on = ON_EACH_TRANSPORT, .is_host_only = true},
    {CASE(freeing_the_memory_of_a_message_with_no_match_is_a_deadlock), .on = ON_2,
     .is_host_only = true},
    {CASE(destroy_finishes_messages_that_match), .on = ON_EACH_TRANSPORT,
     .full_on = ON_SEVERAL | ON_FUNNELED},
    {CASE(destroy_names_a_message_that_has_no_match), .on = ON_2X2, .full_on = ON_EACH_TRANSPORT},
    {CASE(a_ring_whose_counts_differ_is_a_mismatch), .on = ON_2 | ON_2X2, .full_on = ON_3_1_2},
    {CASE(timed_waits_for_other_tags_are_a_deadlock), .on = ON_2 | ON_FUNNELED, .full_on = ON_2X1},
    {CASE(an_abort_ends_pending_messages), .on = ON_2X2, .full_on = ON_EACH_TRANSPORT},
    {CASE(repeated_messages_and_all_to_alls_allocate_nothing), .on = ON_3, .is_host_only = true,
     .obstacle = allocations_obstacle},
    {CASE(bad_arguments_of_messages_are_named), .on = ON_2, .is_host_only = true},
    {0},
};
