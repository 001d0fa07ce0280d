/* Records that are read while they are written, or whose writer is killed. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "diag/recorder/example.h"
#include "diag/recorder/scratch.h"
#include "support/numbers.h"

#define PATH RECORDS "/job-0000000000000001/rank-0-0000000000000700.shc"

static int rounds(int usual)
{
    const char *full = getenv("CHECK_FULL");
    return full != NULL && strcmp(full, "1") == 0 ? 10 * usual : usual;
}

/* All of a call follows from its number: with no past, its digest does too. */
static void post(shc_recorder *recorder, shc_comm_entry *world)
{
    uint64_t number = recorder->calls + 1;
    example_post(recorder, world, example_signature(number, 0), ~number);
    if (number % 64 == 0) {
        shc_stall stall = example_stall(recorder, number, 1);
        shc_comm_facts facts = example_facts(number, "brief", 2);
        shc_recorder_set_stall(world, &stall);
        shc_recorder_remove_comm(recorder, shc_recorder_add_comm(recorder, &facts));
        shc_recorder_pulse(recorder);
        shc_set_phase(stall.call.signature.label);
        shc_set_frames(&(shc_frame){"step", "train.py", (int)(number % 1000)}, 1);
        shc_recorder_site(recorder);
    }
    shc_recorder_end(recorder, world, number);
}

/* Returns once the child has filled its ring. */
static pid_t start_writer(void)
{
    int ready[2];
    ck_assert_int_eq(pipe(ready), 0);
    pid_t child = start_child();
    if (child == 0) {
        shc_recorder *recorder = open_recorder(1, 0, 1);
        shc_comm_facts facts = example_facts(EXAMPLE_WORLD, "world", 2);
        for (shc_comm_entry *world = shc_recorder_add_comm(recorder, &facts);;) {
            post(recorder, world);
            if (recorder->calls == SHC_RECORD_CALLS) {
                close(ready[1]);
            }
        }
    }
    close(ready[1]);
    ck_assert_int_eq(read(ready[0], &(char){0}, 1), 0);
    close(ready[0]);
    return child;
}

static bool is_whole(const shc_call_entry *call)
{
    shc_signature expected = example_signature(call->number, 0);
    return call->site == ~call->number && call->digest == shc_signature_digest(&expected) &&
           memcmp((const char *)&call->signature, (const char *)&expected, sizeof expected) == 0;
}

static void assert_nothing_is_torn(const shc_state *state)
{
    for (const shc_call_entry *call = state->calls; call < state->calls + state->call_count;
         call++) {
        if (!is_whole(call)) {
            ck_abort_msg("call %ju is torn: it has sequence %ju and label %s",
                         (uintmax_t)call->number, (uintmax_t)call->signature.sequence,
                         call->signature.label);
        }
    }
    const shc_comm_entry *world = shc_state_comm(state, EXAMPLE_WORLD);
    const shc_tally *tally = &world->tally;
    shc_signature latest = example_signature(tally->posted, 0);
    ck_assert(tally->check != shc_tally_check(tally->posted, tally->digest) ||
              tally->digest == shc_signature_digest(&latest));
    ck_assert(world->stall.epoch == 0 || is_whole(&world->stall.call));
}

START_TEST(a_writer_killed_at_any_moment_leaves_a_record_that_loads)
{
    uint64_t seed = 1;
    for (int round = 0; round < rounds(150); round++) {
        pid_t child = start_writer();
        nap(number_draw(&seed, 2 * SHC_MILLISECOND));
        kill_child(child);
        shc_state state;
        assert_ok(shc_record_load(PATH, SHC_RECORD_CALLS, &state, NULL));
        ck_assert_uint_eq(state.head.process, SHC_PROCESS_GONE);
        ck_assert_uint_ge(state.call_count, SHC_RECORD_CALLS - 1);
        ck_assert_uint_le(state.head.calls - shc_state_comm(&state, EXAMPLE_WORLD)->tally.ended, 1);
        assert_nothing_is_torn(&state);
        shc_state_free(&state);
        ck_assert_int_eq(unlink(PATH), 0);
    }
}

START_TEST(a_reader_that_races_the_writer_sees_nothing_torn)
{
    pid_t child = start_writer();
    size_t calls_seen = 0;
    for (int round = 0; round < rounds(1000); round++) {
        shc_state state;
        assert_ok(shc_record_load(PATH, SHC_RECORD_CALLS, &state, NULL));
        assert_nothing_is_torn(&state);
        calls_seen += state.call_count;
        shc_state_free(&state);
    }
    kill_child(child);
    ck_assert_uint_gt(calls_seen, 0);
}

static shc_process_state find_writer(void)
{
    shc_state state;
    assert_ok(shc_record_load(PATH, 0, &state, NULL));
    shc_process_state process = state.head.process;
    shc_state_free(&state);
    return process;
}

START_TEST(a_reader_learns_what_has_become_of_the_writer)
{
    siginfo_t news;
    pid_t child = start_writer();
    ck_assert_uint_eq(find_writer(), SHC_PROCESS_ALIVE);
    ck_assert(kill(child, SIGSTOP) == 0 && waitid(P_PID, (id_t)child, &news, WSTOPPED) == 0);
    ck_assert_uint_eq(find_writer(), SHC_PROCESS_STOPPED);
    ck_assert(kill(child, SIGKILL) == 0 &&
              waitid(P_PID, (id_t)child, &news, WEXITED | WNOWAIT) == 0);
    ck_assert_uint_eq(find_writer(), SHC_PROCESS_GONE); /* as a zombie */
}

START_TEST(a_pid_counts_only_with_its_namespace_and_its_start)
{
    shc_recorder *recorder = open_recorder(1, 0, 1);
    shc_identity other = recorder->identity;
    other.process_start++;
    SHC_RECORDER_PUT(recorder->record->identity, other);
    ck_assert_uint_eq(find_writer(), SHC_PROCESS_GONE);
    other.processes++;
    SHC_RECORDER_PUT(recorder->record->identity, other);
    ck_assert_uint_eq(find_writer(), SHC_PROCESS_UNKNOWN);
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_test(tests, a_writer_killed_at_any_moment_leaves_a_record_that_loads);
    tcase_add_test(tests, a_reader_that_races_the_writer_sees_nothing_torn);
    tcase_add_test(tests, a_reader_learns_what_has_become_of_the_writer);
    tcase_add_test(tests, a_pid_counts_only_with_its_namespace_and_its_start);
}
