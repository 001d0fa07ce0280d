/* What the recorder writes, the reader gives back. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "diag/recorder/example.h"
#include "diag/recorder/scratch.h"
#include "support/numbers.h"

static shc_recorder *recorder;
static shc_comm_entry *world;

static void start_recorder(void)
{
    shc_comm_facts facts = example_facts(EXAMPLE_WORLD, "world", 8);
    recorder = open_recorder(0x10b, 5, 0x400);
    world = shc_recorder_add_comm(recorder, &facts);
}

#define assert_same_but_for_seal(a, b) \
    ck_assert_mem_eq((const char *)&(a) + 8, (const char *)&(b) + 8, sizeof(a) - 8)

START_TEST(a_record_says_who_wrote_it)
{
    const shc_state_head *head = &load(recorder)->head;
    ck_assert(head->identity.job == 0x10b && head->identity.token == 0x705);
    ck_assert(head->identity.rank == 5 && head->identity.host == 0x400);
    ck_assert_int_eq(head->identity.pid, getpid());
    ck_assert_str_eq(head->identity.host_name, "node");
    ck_assert_str_eq(head->identity.address, "192.0.2.1");
    ck_assert(head->source == SHC_SOURCE_FILE && head->process == SHC_PROCESS_ALIVE);
    ck_assert(head->presence.life == SHC_LIFE_IN_JOB && head->failure.status == SHC_OK);
    ck_assert(head->calls == 0 && head->losses.count == 0 && head->leader == -1);
    ck_assert(exists(RECORDS "/job-000000000000010b/rank-5-0000000000000705.shc"));
}

START_TEST(its_door_losses_failure_and_exit_come_back)
{
    shc_door door = {.secret = {11, 22}, .port = 33};
    shc_few_ranks losses = {.count = 2, .ranks = {7, 3}};
    SHC_RECORDER_PUT(recorder->record->door, door);
    SHC_RECORDER_PUT(recorder->record->losses, losses);
    shc_recorder_set_failure(recorder, SHC_ERR_PEER, "rank 7 has died");
    shc_recorder_set_life(recorder, SHC_LIFE_EXITED, 42);

    shc_state state;
    shc_door found;
    shc_path path = path_of(recorder);
    assert_ok(shc_record_load(path.text, 0, &state, &found));
    assert_same_but_for_seal(found, door);
    assert_same_but_for_seal(state.head.losses, losses);
    ck_assert_uint_eq(state.head.failure.status, SHC_ERR_PEER);
    ck_assert_str_eq(state.head.failure.error, "rank 7 has died");
    ck_assert(state.head.presence.life == SHC_LIFE_EXITED && state.head.presence.exit_status == 42);
    shc_state_free(&state);
}

START_TEST(a_call_gets_each_time_as_it_comes)
{
    shc_signature signature = example_next(world);
    uint64_t digest = shc_signature_digest(&signature);
    uint64_t number = shc_recorder_post(recorder, world, &signature, digest, 77, false);
    const shc_state *state = load(recorder);
    const shc_call_entry *call = state->calls;
    ck_assert(state->call_count == 1 && call->number == 1 && call->comm == EXAMPLE_WORLD);
    ck_assert(call->site == 77 && call->thread == gettid());
    ck_assert_mem_eq((const char *)&call->signature, (const char *)&signature, sizeof signature);
    ck_assert(call->enqueued != 0 && call->started == 0 && call->ended == 0);
    const shc_tally *tally = &state->comms->tally;
    ck_assert(tally->posted == 1 && tally->ended == 0 && tally->digest == digest);

    shc_recorder_start(recorder, number);
    uint64_t started = load(recorder)->calls->started;
    shc_recorder_start(recorder, number);
    shc_recorder_end(recorder, world, number);
    state = load(recorder);
    ck_assert(started != 0 && state->calls->started == started && state->calls->ended != 0);
    ck_assert_uint_eq(state->comms->tally.ended, 1);
}

/* The margin is so small that a rate that is out by a factor of two shows. */
START_TEST(ticks_turn_into_the_time_of_day)
{
    const uint64_t nap_ns = 200 * SHC_MILLISECOND;
    uint64_t before_ns = shc_unix_ns();
    example_call(recorder, world, 0);
    uint64_t after_ns = shc_unix_ns();
    nap(nap_ns);
    shc_recorder_pulse(recorder);
    uint64_t margin_ns = (shc_unix_ns() - before_ns) / 3;
    const shc_state *state = load(recorder);
    uint64_t call_ns = shc_state_unix_ns(state, state->calls->enqueued);
    ck_assert_uint_ge(call_ns, before_ns - margin_ns);
    ck_assert_uint_le(call_ns, after_ns + margin_ns);
}

START_TEST(a_stall_is_there_until_it_ends)
{
    shc_stall stall =
        example_stall(recorder, example_post(recorder, world, example_next(world), 0), 6);
    stall.stranger_rank = 2;
    stall.stranger = example_signature(9, 9);
    shc_copy_text(stall.activity, sizeof stall.activity, "the gather of \"h.7\"");
    shc_recorder_set_stall(world, &stall);
    assert_same_but_for_seal(load(recorder)->comms->stall, stall);
    shc_recorder_set_stall(world, NULL);
    assert_same_but_for_seal(load(recorder)->comms->stall, (shc_stall){0});
}

START_TEST(the_ring_keeps_the_latest_calls)
{
    static const size_t totals[] = {1, 1023, 1024, 1025, 2048, 5000};
    static const size_t depths[] = {0, 1, 16, 1024, SIZE_MAX};
    shc_path path = path_of(recorder);
    for (const size_t *total = totals; total < totals + SHC_COUNT_OF(totals); total++) {
        while (recorder->calls < *total) {
            example_call(recorder, world, 0);
        }
        for (const size_t *depth = depths; depth < depths + SHC_COUNT_OF(depths); depth++) {
            shc_state state;
            assert_ok(shc_record_load(path.text, *depth, &state, NULL));
            ck_assert(state.head.calls == *total && state.comms->tally.ended == *total);
            ck_assert_uint_eq(state.call_count, shc_min(shc_min(*depth, *total), 1024));
            for (size_t i = 0; i < state.call_count; i++) {
                uint64_t number = *total - state.call_count + 1 + i;
                ck_assert(state.calls[i].number == number &&
                          state.calls[i].signature.count == 100 * number);
            }
            shc_state_free(&state);
        }
    }
}

START_TEST(ending_a_call_that_has_left_the_ring_spares_its_successor)
{
    for (int i = 0; i < 1 + SHC_RECORD_CALLS; i++) {
        example_post(recorder, world, example_next(world), 0);
    }
    shc_recorder_end(recorder, world, 1);
    const shc_state *state = load(recorder);
    ck_assert_uint_eq(state->calls[SHC_RECORD_CALLS - 1].ended, 0);
    ck_assert_uint_eq(state->comms->tally.ended, 1);
}

__attribute__((noinline)) static uint64_t site_of_caller(void)
{
    SHC_NOTE_CALLER();
    return shc_recorder_site(recorder);
}

START_TEST(a_site_is_an_offset_in_the_program)
{
    char program[PATH_MAX];
    uint64_t first = site_of_caller();
    uint64_t second = site_of_caller();
    const shc_state *state = load(recorder);
    const shc_site *a = shc_state_site(state, first);
    const shc_site *b = shc_state_site(state, second);
    ck_assert(state->site_count == 2 && a != NULL && b != NULL && a->kind == SHC_SITE_ADDRESS);
    ck_assert_str_eq(a->file, realpath("/proc/self/exe", program));
    ck_assert(b->offset - a->offset == second - first && a->offset < UINT32_MAX);
}

START_TEST(a_full_table_of_sites_still_takes_the_latest)
{
    for (int line = 1; line <= 4 * SHC_RECORD_SITES; line++) {
        assert_ok(shc_set_frames(&(shc_frame){"step", "train.py", line}, 1));
        uint64_t key = shc_recorder_site(recorder);
        const shc_site *site = shc_state_site(load(recorder), key);
        ck_assert(site != NULL && site->line == line);
    }
    ck_assert_uint_eq(load(recorder)->site_count, SHC_RECORD_SITES);
}

static shc_comm_entry *add_comm(uint64_t id)
{
    shc_comm_facts facts = example_facts(id, "more", 2);
    return shc_recorder_add_comm(recorder, &facts);
}

START_TEST(a_full_table_of_communicators_refuses_more_until_one_goes)
{
    shc_stall stall = example_stall(recorder, example_call(recorder, world, 0), 0);
    shc_recorder_set_stall(world, &stall);
    for (uint64_t id = 1; id < SHC_RECORD_COMMS; id++) {
        ck_assert_ptr_nonnull(add_comm(id));
    }
    ck_assert_ptr_null(add_comm(500));
    ck_assert_uint_eq(load(recorder)->comm_count, SHC_RECORD_COMMS);

    shc_recorder_fail_comm(world);
    shc_recorder_remove_comm(recorder, world);
    ck_assert_ptr_eq(add_comm(500), world);
    const shc_comm_entry *heir = shc_state_comm(load(recorder), 500);
    ck_assert_mem_eq(&heir->tally, &(shc_tally){0}, sizeof(shc_tally));
    ck_assert_uint_eq(heir->stall.epoch, 0);
}

START_TEST(only_a_communicator_that_failed_outlasts_its_removal)
{
    shc_recorder_fail_comm(world);
    shc_recorder_remove_comm(recorder, world);
    for (uint64_t id = 1; id < SHC_RECORD_COMMS; id++) {
        shc_recorder_remove_comm(recorder, add_comm(id));
    }
    const shc_state *state = load(recorder);
    shc_comm_facts facts = example_facts(EXAMPLE_WORLD, "world", 8);
    ck_assert(state->comm_count == 1 && state->comms->tally.failed);
    assert_same_but_for_seal(state->comms->facts, facts);
}

/* Returns how many runs the members take, having checked that those give them back. */
static int record_members(const int *ranks, int count)
{
    shc_comm_facts facts = {.id = 1};
    shc_facts_set_members(&facts, ranks, count);
    shc_comm_entry *comm = shc_recorder_add_comm(recorder, &facts);
    facts = shc_state_comm(load(recorder), 1)->facts;
    shc_recorder_remove_comm(recorder, comm);
    int found = 0;
    for (const shc_run *run = facts.runs; run < facts.runs + facts.run_count; run++) {
        for (int i = 0; i < run->count; i++) {
            ck_assert(found < count && run->first + i * run->stride == ranks[found++]);
        }
    }
    ck_assert(facts.size == count && found == (facts.run_count > 0 ? count : 0));
    return facts.run_count;
}

START_TEST(regular_members_take_few_runs)
{
    ck_assert_int_eq(record_members((int[]){9}, 1), 1);
    ck_assert_int_eq(record_members((int[]){0, 1, 2, 3, 4}, 5), 1);
    ck_assert_int_eq(record_members((int[]){3, 11, 19, 27}, 4), 1);
    ck_assert_int_eq(record_members((int[]){0, SHC_MOST_RANKS - 1}, 2), 1);
    ck_assert_int_eq(record_members((int[]){0, 1, 2, 8, 9, 10, 50}, 7), 3);
}

START_TEST(irregular_members_are_exact_or_left_out)
{
    int ranks[17];
    for (int i = 0; i < 17; i++) {
        ranks[i] = i * i; /* no three are evenly spaced */
    }
    ck_assert_int_eq(record_members(ranks, 16), SHC_RECORD_RUNS);
    ck_assert_int_eq(record_members(ranks, 17), 0);
    for (uint64_t seed = 1, round = 0; round < 200; round++) {
        int count = 1 + (int)number_draw(&seed, 16);
        for (int i = 0; i < count; i++) {
            ranks[i] = (i > 0 ? ranks[i - 1] + 1 : 0) + (int)number_draw(&seed, 3);
        }
        ck_assert_int_gt(record_members(ranks, count), 0);
    }
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_checked_fixture(tests, start_recorder, NULL);
    tcase_add_test(tests, a_record_says_who_wrote_it);
    tcase_add_test(tests, its_door_losses_failure_and_exit_come_back);
    tcase_add_test(tests, a_call_gets_each_time_as_it_comes);
    tcase_add_test(tests, ticks_turn_into_the_time_of_day);
    tcase_add_test(tests, a_stall_is_there_until_it_ends);
    tcase_add_test(tests, the_ring_keeps_the_latest_calls);
    tcase_add_test(tests, ending_a_call_that_has_left_the_ring_spares_its_successor);
    tcase_add_test(tests, a_site_is_an_offset_in_the_program);
    tcase_add_test(tests, a_full_table_of_sites_still_takes_the_latest);
    tcase_add_test(tests, a_full_table_of_communicators_refuses_more_until_one_goes);
    tcase_add_test(tests, only_a_communicator_that_failed_outlasts_its_removal);
    tcase_add_test(tests, regular_members_take_few_runs);
    tcase_add_test(tests, irregular_members_are_exact_or_left_out);
}
