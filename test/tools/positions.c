/* What `shardcoll status` makes of states and of job ids that a job on one host does not give. */
#include "job_choice.h"
#include "position.h"
#include "support/unit.h"

static void assert_reads(const shc_state *state, const char *doing, const char *call)
{
    position at = position_of(state);
    shc_line lines[2] = {0};
    position_describe(&at, &lines[0], &lines[1]);
    ck_assert_str_eq(lines[0].text, doing);
    ck_assert_str_eq(lines[1].text, call);
}

static shc_call_entry barrier(uint64_t comm, uint64_t sequence)
{
    return (shc_call_entry){
        .comm = comm, .signature = {.kind = SHC_CALL_BARRIER, .sequence = sequence, .scale = 1}};
}

static const struct {
    shc_state_head head;
    const char *name;
    const char *words;
} heads[] = {
    {{.source = SHC_SOURCE_MUTE}, "frozen", "frozen: the host answers, but the process does not"},
    {{.source = SHC_SOURCE_REFUSED}, "refused", "refusing connections: dead, or behind a firewall"},
    {{.source = SHC_SOURCE_UNREACHABLE}, "unreachable", "unreachable"},
    {{.process = SHC_PROCESS_GONE}, "dead", "dead: killed or crashed"},
    {{.process = SHC_PROCESS_GONE, .presence = {.life = SHC_LIFE_EXITED, .exit_status = 3}},
     "exited",
     "exited with communicators open, and status 3"},
    {{.process = SHC_PROCESS_GONE, .presence = {.life = SHC_LIFE_LEFT}},
     "left",
     "done, with all communicators destroyed"},
    {{.presence = {.life = SHC_LIFE_FINALIZED}}, "finalized", "past MPI_Finalize"},
    {{.failure = {.status = SHC_ERR_PEER, .error = "why"}}, "failed", "failed: why"},
};

START_TEST(a_rank_that_takes_no_part_is_told_by_the_reason)
{
    shc_state state = {.head = heads[_i].head};
    ck_assert_str_eq(condition_name(position_of(&state).condition), heads[_i].name);
    assert_reads(&state, heads[_i].words, "");
}

START_TEST(a_rank_that_moves_is_in_its_oldest_open_call)
{
    shc_comm_entry comm = {.facts = {.id = 1, .name = "a"}, .tally = {.posted = 3, .ended = 1}};
    shc_call_entry calls[] = {barrier(1, 1), barrier(1, 2), barrier(1, 3)};
    shc_state state = {.comms = &comm, .comm_count = 1, .calls = calls, .call_count = 3};
    assert_reads(&state, "under way in call 2 on \"a\"", "barrier");
    comm.tally.ended = 3;
    assert_reads(&state, "outside the library", "last made call 3 on \"a\": barrier");
}

START_TEST(the_firmest_stall_of_a_working_communicator_is_shown)
{
    const uint64_t second = 1000000000;
    shc_comm_entry comms[] = {
        {.facts = {.id = 1, .name = "a"},
         .stall = {.seal = 2, .stalled_ns = 9 * second, .call = barrier(1, 5)}},
        {.facts = {.id = 2, .name = "b"},
         .stall = {.seal = 2,
                   .waiting = SHC_WAITING_POLLED,
                   .stalled_ns = 4 * second,
                   .waited_ns = 3 * second,
                   .activity = "a gather"}},
    };
    shc_state state = {.comms = comms, .comm_count = 2};
    assert_reads(&state, "polling for 3 s in a gather on \"b\"", "");
    comms[1].tally.failed = 1;
    state.head.failure.status = SHC_ERR_TIMEOUT;
    assert_reads(&state, "stalled in the background for 9 s in call 5 on \"a\"", "barrier");
}

START_TEST(a_stall_of_its_own_stream_or_gpu_says_so)
{
    shc_comm_entry comm = {.facts = {.id = 1, .name = "a"},
                           .stall = {.seal = 2,
                                     .waiting = SHC_WAITING_BLOCKED,
                                     .manner = SHC_WAITS_FOR_STREAM,
                                     .call = barrier(1, 5)}};
    shc_state state = {.comms = &comm, .comm_count = 1};
    assert_reads(&state, "waiting in call 5 on \"a\", held by its own CUDA stream", "barrier");
    comm.stall.manner = SHC_WAITS_FOR_GPU;
    assert_reads(&state, "waiting in call 5 on \"a\", held by its own GPU", "barrier");
}

START_TEST(a_prefix_must_fit_one_job)
{
    found_record records[] = {{.identity.job = UINT64_C(0x0ab1) << 48},
                              {.identity.job = UINT64_C(0x0ab2) << 48}};
    found_job jobs[] = {{.id = records[0].identity.job, .records = &records[0], .count = 1},
                        {.id = records[1].identity.job, .records = &records[1], .count = 1}};
    catalog found = {.jobs = jobs, .job_count = 2};
    const found_job *job;
    assert_fails(catalog_choose(&found, "0ab", &job), SHC_ERR_ARGUMENT,
                 "fits both 0ab1000000000000 and 0ab2000000000000");
    assert_fails(catalog_choose(&found, "ab2", &job), SHC_ERR_ARGUMENT, "fits no job");
    assert_ok(catalog_choose(&found, "0AB2", &job));
    ck_assert_ptr_eq(job, &jobs[1]);
}

void unit_add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_rank_that_takes_no_part_is_told_by_the_reason, 0,
                        SHC_COUNT_OF(heads));
    tcase_add_test(tests, a_rank_that_moves_is_in_its_oldest_open_call);
    tcase_add_test(tests, the_firmest_stall_of_a_working_communicator_is_shown);
    tcase_add_test(tests, a_stall_of_its_own_stream_or_gpu_says_so);
    tcase_add_test(tests, a_prefix_must_fit_one_job);
}
