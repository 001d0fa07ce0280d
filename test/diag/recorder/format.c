/* A record of format version 1 must always open. version-1.shc.gz is rank 1 of example.h after
 * example_fail(), as that version wrote it. It is never made again. */
#include <stdio.h>

#include "base/hash.h"
#include "base/util.h"

/* This file does not compile if a struct of the record has hidden padding. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include "diag/record.h"
#pragma GCC diagnostic pop

#include "diag/recorder/example.h"
#include "diag/recorder/scratch.h"

static _Alignas(shc_record) char sample[1 << 20];
static size_t sample_bytes;
static shc_state state;
static shc_door door;

static void open_sample(void)
{
    FILE *unpacked = popen("gzip -dc \"${top_srcdir:?}\"/test/diag/recorder/version-1.shc.gz", "r");
    ck_assert_ptr_nonnull(unpacked);
    sample_bytes = fread(sample, 1, sizeof sample, unpacked);
    ck_assert_int_eq(pclose(unpacked), 0);
    write_file("sample.shc", sample, sample_bytes);
    assert_ok(shc_record_load("sample.shc", SHC_RECORD_CALLS, &state, &door));
}

START_TEST(version_1_has_its_rank)
{
    const shc_state_head *head = &state.head;
    const shc_identity *who = &head->identity;
    ck_assert_mem_eq(sample, "shcrec\r\n\1\0\0\0", 12);
    ck_assert(who->job == 0x10b && who->token == 0x701 && who->host == 0x400 && who->rank == 1);
    ck_assert(who->processes == 0x500 && who->process_start == 600 && who->pid == 4242);
    ck_assert_str_eq(who->host_name, "node0");
    ck_assert_str_eq(who->address, "192.0.2.1");
    ck_assert(door.secret[0] == 11 && door.secret[1] == 22 && door.port == 40211);
    ck_assert_uint_eq(shc_state_unix_ns(&state, 9200), 1700000000000000100);
    ck_assert(head->presence.life == SHC_LIFE_EXITED && head->presence.exit_status == 17);
    ck_assert(head->phase.since_ticks == 500 && strcmp(head->phase.name, "train") == 0);
    ck_assert(head->losses.count == 1 && head->losses.ranks[0] == 3);
    ck_assert(head->silences.count == 1 && head->silences.ranks[0] == 2);
    ck_assert(head->stragglers.count == 1 && head->stragglers.ranks[0] == 2);
    ck_assert_uint_eq(head->failure.status, SHC_ERR_PEER);
    ck_assert_str_eq(head->failure.error, "rank 3 has died");
}

START_TEST(version_1_has_its_communicators)
{
    ck_assert_uint_eq(state.comm_count, 2);
    const shc_comm_facts *pair = &state.comms[1].facts;
    ck_assert(pair->id == 0x2001 && strcmp(pair->name, "pair") == 0 && pair->size == 2);
    ck_assert(pair->warn_after_ns == 10000000000 && pair->timeout_ns == 60000000000);
    ck_assert(pair->flags == SHC_COMM_NEEDS_CALLER && pair->run_count == 1);
    ck_assert(pair->runs->first == 1 && pair->runs->stride == 2 && pair->runs->count == 2);

    const shc_tally *tally = &state.comms[0].tally;
    ck_assert(tally->posted == 4 && tally->ended == 3 && tally->failed == 1);
    ck_assert_uint_eq(tally->digest, shc_signature_digest(&state.calls[4].signature));
    const shc_stall *stall = &state.comms[0].stall;
    ck_assert(stall->epoch == 7 && stall->needs == 4 && stall->advance == 9);
    ck_assert(stall->stalled_ns == 3000000000 && stall->waited_ns == 2000000000);
    ck_assert(stall->waiting == SHC_WAITING_BLOCKED && stall->thread == 4243);
    ck_assert(stall->awaited == 2 && stall->stranger_rank == -1 && stall->call.number == 5);
    ck_assert(stall->manner == SHC_WAITS_FOR_CALL && stall->want_count == 1);
    ck_assert(stall->wants->peer == 2 && stall->wants->bins == 32 && stall->wants->is_send);
    const shc_flow *flow = shc_state_flow(&state, 2);
    ck_assert(state.flow_count == 1 && flow != NULL && !state.head.lacks_flows);
    ck_assert(flow->sent[5] == 3 && flow->received[6] == 2 && flow->expected[7] == 1);
}

START_TEST(version_1_has_its_calls)
{
    ck_assert(state.head.calls == 5 && state.call_count == 5);
    const shc_call_entry *call = &state.calls[2];
    ck_assert(call->number == 3 && call->comm == 0x1001 && call->thread == 4243);
    ck_assert(call->enqueued == 3000 && call->started == 3010 && call->ended == 3020);
    const shc_signature *what = &call->signature;
    ck_assert_uint_eq(what->past, shc_signature_digest(&state.calls[1].signature));
    ck_assert(what->sequence == 3 && what->count == 300 && what->counts_hash == 0xc0);
    ck_assert(what->label_hash == ~UINT64_C(3) && what->scale == 0.25 && what->root == -1);
    ck_assert(what->kind == SHC_CALL_ALL_REDUCE && what->op == SHC_PROD && !what->is_internal);
    ck_assert(what->dtype == SHC_BF16 && what->output_dtype == SHC_F32);
    ck_assert_uint_eq(strspn(what->label, "d"), 46);
}

START_TEST(version_1_has_its_sites_and_frames)
{
    const shc_site *site = shc_state_site(&state, state.calls[0].site);
    ck_assert(site->kind == SHC_SITE_ADDRESS && site->offset == 0x1234 && site->build == 0xb111d);
    ck_assert_str_eq(site->function, "step");
    ck_assert_str_eq(site->file, "/opt/example/train");
    site = shc_state_site(&state, state.comms[0].stall.site);
    ck_assert(site->kind == SHC_SITE_PROGRAM && site->line == 212);
    ck_assert(state.stack_count == 1 && state.stacks->thread == 4243 && state.frame_count == 2);
    ck_assert_str_eq(state.frames[0].function, "backward");
    ck_assert_str_eq(state.frames[1].file, "train.py");
}

/* If this fails, the format has changed: it needs a new version, and a sample of that. */
START_TEST(the_recorder_writes_the_bytes_of_the_latest_sample)
{
    static shc_record record;
    example_record(1, &record);
    example_fail(&record);
    ck_assert(sample_bytes == sizeof record &&
              memcmp(sample, (const char *)&record, sizeof record) == 0);
}

void unit_add_tests(TCase *tests)
{
    scratch_use(tests);
    tcase_add_checked_fixture(tests, open_sample, NULL);
    tcase_add_test(tests, version_1_has_its_rank);
    tcase_add_test(tests, version_1_has_its_communicators);
    tcase_add_test(tests, version_1_has_its_calls);
    tcase_add_test(tests, version_1_has_its_sites_and_frames);
    tcase_add_test(tests, the_recorder_writes_the_bytes_of_the_latest_sample);
}
