/* Files that are not what the recorder wrote. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "diag/recorder/example.h"
#include "diag/recorder/scratch.h"

static shc_record record;
static shc_state state;

static void make_record(void)
{
    example_record(1, &record);
    example_fail(&record);
}

static shc_status parse(bool writing)
{
    shc_state_free(&state);
    return shc_record_parse(&record, sizeof record, writing, SHC_RECORD_CALLS, &state,
                            &(shc_door){0});
}

static shc_status load_file(const char *path)
{
    shc_state_free(&state);
    return shc_record_load(path, SHC_RECORD_CALLS, &state, NULL);
}

static shc_status save_and_load(void)
{
    write_file("rank.shc", &record, sizeof record);
    return load_file("rank.shc");
}

START_TEST(a_truncated_record_says_how_much_is_there)
{
    assert_ok(save_and_load());
    for (size_t bytes = sizeof record; bytes-- > 0; bytes -= bytes > 2000 ? 996 : 0) {
        char words[128];
        snprintf(words, sizeof words, "cannot read rank.shc: it is truncated: it has %zu of %zu",
                 bytes, sizeof record);
        ck_assert_int_eq(truncate("rank.shc", (off_t)bytes), 0);
        assert_fails(load_file("rank.shc"), SHC_ERR_ARGUMENT, words);
    }
}

START_TEST(a_record_of_another_size_is_corrupt)
{
    assert_ok(save_and_load());
    ck_assert_int_eq(truncate("rank.shc", sizeof record + 1), 0);
    assert_fails(load_file("rank.shc"), SHC_ERR_ARGUMENT, "it is corrupt: its size should be");
    record.bytes--;
    assert_fails(save_and_load(), SHC_ERR_ARGUMENT, "it is corrupt: its size should be");
}

START_TEST(another_kind_of_file_is_refused)
{
    record.magic[6] = '\n';
    assert_fails(save_and_load(), SHC_ERR_ARGUMENT, "it is not a shardcoll record");
    write_file("short", "{}", 2);
    assert_fails(load_file("short"), SHC_ERR_ARGUMENT, "it is not a shardcoll record");
    ck_assert_int_eq(mkfifo("pipe", 0600), 0);
    assert_fails(load_file("pipe"), SHC_ERR_ARGUMENT, "it is not a regular file");
    assert_fails(load_file("."), SHC_ERR_ARGUMENT, "it is not a regular file");
    assert_fails(load_file("none"), SHC_ERR_SYSTEM, "cannot read none: No such file");
}

START_TEST(a_newer_version_is_named_whatever_its_size)
{
    record.version = 9;
    assert_fails(save_and_load(), SHC_ERR_UNSUPPORTED, "it has format version 9");
    ck_assert_int_eq(truncate("rank.shc", 100), 0);
    assert_fails(load_file("rank.shc"), SHC_ERR_UNSUPPORTED, "it has format version 9");
}

#define PART(name) offsetof(shc_record, name), sizeof record.name

static const struct {
    size_t offset;
    size_t bytes;
    const char *words;
} sealed[] = {
    {PART(identity), "its rank and host fail their checksum"},
    {PART(door), "its port fails its checksum"},
    {PART(pulse), "its clock fails"},
    {PART(presence), "the state of its process fails"},
    {PART(phase), "its phase fails"},
    {PART(losses), "its list of lost ranks fails"},
    {PART(silences), "its list of silent ranks fails"},
    {PART(stragglers), "its list of stragglers fails"},
    {PART(failure), "its error fails"},
    {PART(comms[1].facts), "a communicator fails"},
    {PART(comms[0].tally.posted), "count of calls fails"},
    {PART(comms[0].tally.digest), "count of calls fails"},
    {PART(comms[0].tally.check), "count of calls fails"},
    {PART(comms[0].stall), "a wait fails"},
    {PART(sites[0]), "a call site fails"},
    {PART(threads[0].head), "a thread's frames fails"},
    {PART(threads[0].frames[1]), "a thread's frames fails"},
    {offsetof(shc_record, calls[2]), offsetof(shc_call_entry, started), "a call fails"},
    {PART(calls[2].thread), "a call fails"},
    {PART(calls[2].signature), "a call fails"},
};

START_TEST(any_flipped_bit_of_a_sealed_part_is_found_and_named)
{
    for (size_t i = 0; i < SHC_COUNT_OF(sealed); i++) {
        unsigned char *part = (unsigned char *)&record + sealed[i].offset;
        for (size_t bit = 0; bit < 8 * sealed[i].bytes; bit++) {
            part[bit / 8] ^= 1U << bit % 8;
            assert_fails(parse(false), SHC_ERR_ARGUMENT, sealed[i].words);
            part[bit / 8] ^= 1U << bit % 8;
        }
    }
    assert_ok(parse(false));
}

START_TEST(while_it_may_be_written_a_torn_part_is_left_out)
{
    record.phase.name[0]++;
    record.comms[0].stall.needs++;
    record.calls[2].signature.count++;
    assert_ok(parse(true));
    ck_assert(state.head.phase.name[0] == '\0' && state.comms->stall.epoch == 0);
    ck_assert(state.call_count == EXAMPLE_CALLS - 1 && state.calls[1].number == 3);
}

START_TEST(a_part_whose_writer_was_killed_is_left_out)
{
    record.phase.seal = record.comms[1].facts.seal = SHC_SEAL_WRITING;
    record.comms[0].tally.check = record.calls[EXAMPLE_CALLS].digest = SHC_SEAL_WRITING;
    assert_ok(parse(false));
    ck_assert(state.head.phase.name[0] == '\0' && state.comm_count == 1);
    ck_assert_uint_eq(state.head.calls, EXAMPLE_CALLS - 1);
}

#define assert_out_of_range(part, field, value, words)                         \
    do {                                                                       \
        make_record();                                                         \
        record.part.field = (value);                                           \
        record.part.seal = shc_seal_of(&record.part, sizeof record.part);      \
        assert_fails(parse(true), SHC_ERR_ARGUMENT, words " is out of range"); \
    } while (0)

START_TEST(a_good_seal_does_not_excuse_a_bad_number)
{
    assert_out_of_range(identity, rank, -1, "its rank");
    assert_out_of_range(identity, rank, SHC_MOST_RANKS, "its rank");
    assert_out_of_range(pulse, ns_per_tick, __builtin_nan(""), "its clock");
    assert_out_of_range(presence, life, SHC_LIFE_END, "its process");
    assert_out_of_range(losses, count, SHC_FEW_RANKS + 1, "a lost rank");
    assert_out_of_range(losses, ranks[0], -2, "a lost rank");
    assert_out_of_range(silences, count, SHC_FEW_RANKS + 1, "rank");
    assert_out_of_range(failure, status, SHC_ERR_ABORTED + 1, "its status");
    assert_out_of_range(comms[0].facts, size, 5, "list of ranks");
    assert_out_of_range(comms[0].facts, run_count, SHC_RECORD_RUNS + 1, "list of ranks");
    assert_out_of_range(comms[0].facts, runs[0].stride, 0, "list of ranks");
    assert_out_of_range(comms[0].facts, runs[0].stride, INT32_MAX, "list of ranks");
    assert_out_of_range(comms[0].facts, flags, SHC_COMM_ALL_FLAGS + 1, "a communicator's state");
    assert_out_of_range(comms[0].stall, waiting, SHC_WAITING_END, "a wait");
    assert_out_of_range(comms[0].stall, awaited, -2, "a wait");
    assert_out_of_range(comms[0].stall, stranger_rank, SHC_MOST_RANKS, "a wait");
    assert_out_of_range(comms[0].stall, stranger.kind, SHC_CALL_END, "or operator");
    assert_out_of_range(comms[0].stall, call.signature.dtype, SHC_I64 + 1, "or operator");
    assert_out_of_range(sites[0], kind, SHC_SITE_END, "a call site");
}

START_TEST(a_text_with_no_end_gets_one)
{
    shc_call_entry *call = &record.calls[1];
    memset(call->signature.label, '\033', sizeof call->signature.label);
    call->sum = shc_call_sum(call, call->digest);
    assert_ok(parse(false));
    ck_assert_uint_eq(strspn(state.calls->signature.label, "?"), 46);
    ck_assert_int_eq(state.calls->signature.label[46], '\0');
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_checked_fixture(tests, make_record, NULL);
    tcase_add_test(tests, a_truncated_record_says_how_much_is_there);
    tcase_add_test(tests, a_record_of_another_size_is_corrupt);
    tcase_add_test(tests, another_kind_of_file_is_refused);
    tcase_add_test(tests, a_newer_version_is_named_whatever_its_size);
    tcase_add_test(tests, any_flipped_bit_of_a_sealed_part_is_found_and_named);
    tcase_add_test(tests, while_it_may_be_written_a_torn_part_is_left_out);
    tcase_add_test(tests, a_part_whose_writer_was_killed_is_left_out);
    tcase_add_test(tests, a_good_seal_does_not_excuse_a_bad_number);
    tcase_add_test(tests, a_text_with_no_end_gets_one);
}
