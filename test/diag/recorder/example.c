/* Writes made-up records with the real recorder. */
#include "diag/recorder/example.h"

#include <stdio.h>
#include <stdlib.h>

#include "diag/recorder/flows.h"

enum {
    THREAD = 4243
};

shc_comm_facts example_facts(uint64_t id, const char *name, int size)
{
    shc_comm_facts facts = {.id = id,
                            .warn_after_ns = 10 * SHC_SECOND,
                            .timeout_ns = 60 * SHC_SECOND,
                            .size = size,
                            .run_count = 1,
                            .runs = {{.first = 0, .stride = 1, .count = size}}};
    shc_copy_text(facts.name, sizeof facts.name, name);
    return facts;
}

shc_signature example_signature(uint64_t sequence, uint64_t past)
{
    shc_signature call = {.past = past,
                          .sequence = sequence,
                          .count = 100 * sequence,
                          .counts_hash = 0xc0,
                          .label_hash = ~sequence,
                          .scale = 0.25,
                          .root = -1,
                          .kind = SHC_CALL_ALL_REDUCE,
                          .dtype = SHC_BF16,
                          .output_dtype = SHC_F32,
                          .op = SHC_PROD};
    memset(call.label, 'a' + (int)(sequence % 26), sizeof call.label - 1);
    return call;
}

shc_signature example_next(const shc_comm_entry *comm)
{
    return example_signature(comm->tally.posted + 1, comm->tally.digest);
}

uint64_t example_post(shc_recorder *recorder, shc_comm_entry *comm, shc_signature call,
                      uint64_t site)
{
    return shc_recorder_post(recorder, comm, &call, shc_signature_digest(&call), site, true);
}

uint64_t example_call(shc_recorder *recorder, shc_comm_entry *comm, uint64_t site)
{
    uint64_t number = example_post(recorder, comm, example_next(comm), site);
    shc_recorder_end(recorder, comm, number);
    return number;
}

shc_stall example_stall(const shc_recorder *recorder, uint64_t number, int awaited)
{
    const shc_call_entry *call = shc_recorder_call(recorder, number);
    return (shc_stall){.epoch = 7,
                       .stalled_ns = 3 * SHC_SECOND,
                       .waited_ns = 2 * SHC_SECOND,
                       .needs = call->signature.sequence,
                       .site = call->site,
                       .advance = 9,
                       .waiting = SHC_WAITING_BLOCKED,
                       .thread = (int32_t)call->thread,
                       .awaited = awaited,
                       .stranger_rank = -1,
                       .call = *call};
}

static void make_calls(shc_recorder *recorder, int rank)
{
    shc_comm_facts facts = example_facts(EXAMPLE_WORLD, "world", EXAMPLE_RANKS);
    shc_comm_entry *world = shc_recorder_add_comm(recorder, &facts);
    facts = example_facts(EXAMPLE_PAIR + (uint64_t)rank % 2, "pair", 2);
    facts.flags = SHC_COMM_NEEDS_CALLER;
    shc_facts_set_members(&facts, (int[]){rank % 2, rank % 2 + 2}, 2);
    shc_comm_entry *pair = shc_recorder_add_comm(recorder, &facts);

    shc_site site = {.key = 0x5117,
                     .offset = 0x1234,
                     .build = 0xb111d,
                     .function = "step",
                     .file = "/opt/example/train"};
    SHC_RECORDER_PUT(recorder->record->sites[0], site);
    for (int i = 0; i < 3; i++) {
        example_call(recorder, world, site.key);
    }
    example_call(recorder, pair, site.key);
    shc_set_frames((shc_frame[]){{"backward", "model.py", 212}, {"main", "train.py", 31}}, 2);
    example_post(recorder, world, example_next(world), shc_recorder_site(recorder));

    for (uint64_t number = 1; number <= EXAMPLE_CALLS; number++) {
        shc_call_entry *call = shc_recorder_call(recorder, number);
        call->enqueued = 1000 * number;
        call->sum = shc_call_sum(call, call->digest);
        call->started = call->enqueued + 10;
        call->ended = number < EXAMPLE_CALLS ? call->enqueued + 20 : 0;
    }
    shc_stall stall = example_stall(recorder, EXAMPLE_CALLS, (rank + 1) % EXAMPLE_RANKS);
    stall.want_count = 1;
    stall.wants[0] = (shc_want){.peer = stall.awaited, .bins = 1 << 5, .is_send = true};
    shc_recorder_set_stall(world, &stall);
    shc_flow *flow = shc_record_flow(recorder->record, stall.awaited);
    flow->sent[5] = 3;
    flow->received[6] = 2;
    flow->expected[7] = 1;
}

static void make_head(int rank, shc_record *record)
{
    shc_identity identity = {.job = 0x10b,
                             .token = 0x700 + (uint64_t)rank,
                             .host = 0x400 + (uint64_t)rank / 2,
                             .processes = 0x500,
                             .process_start = 600,
                             .pid = 4242,
                             .rank = rank};
    snprintf(identity.host_name, sizeof identity.host_name, "node%d", rank / 2);
    snprintf(identity.address, sizeof identity.address, "192.0.2.%d", 1 + rank / 2);
    shc_door door = {.secret = {11, 22}, .port = 40211};
    shc_pulse pulse = {.ticks = 9000, .unix_ns = 1700000000 * SHC_SECOND, .ns_per_tick = 0.5};
    shc_phase phase = {.since_ticks = 500, .name = "train"};
    SHC_RECORDER_PUT(record->identity, identity);
    SHC_RECORDER_PUT(record->door, door);
    SHC_RECORDER_PUT(record->pulse, pulse);
    SHC_RECORDER_PUT(record->phase, phase);
}

void example_record(int rank, shc_record *record)
{
    shc_recorder *recorder;
    /* No folder can be made there, so the record stays in memory. */
    if (shc_recorder_open(&(shc_identity){0}, "/dev/null", &recorder) != SHC_OK) {
        abort();
    }
    shc_this_caller.thread = THREAD;
    make_calls(recorder, rank);
    *record = *recorder->record;
    make_head(rank, record);
    shc_set_frames(NULL, 0);
    shc_this_caller.thread = 0;
    shc_recorder_close(recorder);
}

void example_fail(shc_record *record)
{
    shc_few_ranks losses = {.count = 1, .ranks = {3}};
    shc_few_ranks silences = {.count = 1, .ranks = {2}};
    shc_failure failure = {.status = SHC_ERR_PEER, .error = "rank 3 has died"};
    shc_presence presence = {.life = SHC_LIFE_EXITED, .exit_status = 17};
    SHC_RECORDER_PUT(record->losses, losses);
    SHC_RECORDER_PUT(record->silences, silences);
    SHC_RECORDER_PUT(record->stragglers, silences);
    SHC_RECORDER_PUT(record->failure, failure);
    SHC_RECORDER_PUT(record->presence, presence);
    shc_recorder_fail_comm(&record->comms[0]);
}
