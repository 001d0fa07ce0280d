/* Makes up the states that the ranks of a hung job would show. */
#include "bench/hangs.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/error.h"

enum {
    HOST_RANKS = 8,
    MOST_COMMS = 3,
    DEPTH = 4,
    AGREED_CALLS = DEPTH - 1,
    WORLD = 1,
    MODEL,
    FIRST_PAIR
};

static shc_comm_entry *add_comm(shc_state *state, uint64_t id, const char *name, shc_run members)
{
    shc_comm_entry *comm = &state->comms[state->comm_count++];
    comm->facts =
        (shc_comm_facts){.id = id, .size = members.count, .run_count = 1, .runs = {members}};
    shc_copy_text(comm->facts.name, sizeof comm->facts.name, name);
    return comm;
}

/* Of rank `pair` and the next. */
static shc_comm_entry *add_pair(shc_state *state, int pair, int ranks)
{
    char name[32];
    snprintf(name, sizeof name, "stage/%d", pair);
    shc_run members = pair + 1 < ranks ? (shc_run){pair, 1, 2} : (shc_run){0, pair, 2};
    return add_comm(state, FIRST_PAIR + (uint64_t)pair, name, members);
}

static shc_call_entry *post(shc_state *state, shc_comm_entry *comm, shc_call_kind kind)
{
    shc_tally *tally = &comm->tally;
    shc_call_entry *call = &state->calls[state->call_count++];
    *call = (shc_call_entry){.number = ++state->head.calls,
                             .comm = comm->facts.id,
                             .signature = {.past = tally->digest,
                                           .sequence = ++tally->posted,
                                           .count = 221496,
                                           .scale = 1,
                                           .kind = (uint8_t)kind,
                                           .dtype = SHC_BF16,
                                           .output_dtype = SHC_BF16,
                                           .label = "h.7.mlp"}};
    call->digest = tally->digest = shc_signature_digest(&call->signature);
    tally->check = shc_tally_check(tally->posted, tally->digest);
    return call;
}

static void block_in(shc_state *state, shc_comm_entry *comm, shc_call_kind kind)
{
    const shc_call_entry *call = post(state, comm, kind);
    comm->stall = (shc_stall){.epoch = 1,
                              .stalled_ns = 30 * SHC_SECOND,
                              .waited_ns = 30 * SHC_SECOND,
                              .needs = call->signature.sequence,
                              .waiting = SHC_WAITING_BLOCKED,
                              .awaited = -1,
                              .stranger_rank = -1,
                              .call = *call};
    comm->stall.seal = shc_seal_of(&comm->stall, sizeof comm->stall);
}

static void act(shc_state *state, hang_id hang, int ranks, bool is_odd)
{
    int rank = shc_state_rank(state);
    shc_comm_entry *world = add_comm(state, WORLD, "world", (shc_run){0, 1, ranks});
    for (; world->tally.ended < AGREED_CALLS; world->tally.ended++) {
        post(state, world, SHC_CALL_ALL_GATHER);
    }
    if (hang == HANG_CYCLE) {
        add_pair(state, (rank + ranks - 1) % ranks, ranks);
        block_in(state, add_pair(state, rank, ranks), SHC_CALL_ALL_GATHER);
        return;
    }
    shc_comm_entry *model = add_comm(state, MODEL, "world/model", (shc_run){0, 1, ranks});
    if (!is_odd) {
        block_in(state, world, SHC_CALL_ALL_GATHER);
    } else if (hang != HANG_STRAGGLER) {
        block_in(state, hang == HANG_DEADLOCK ? model : world, SHC_CALL_REDUCE_SCATTER);
    }
}

shc_status hang_make(hang_id hang, int ranks, int odd_rank, shc_survey *survey)
{
    *survey = (shc_survey){0};
    for (int rank = 0; rank < ranks; rank++) {
        shc_state state = {.head = {.process = SHC_PROCESS_ALIVE,
                                    .leader = -1,
                                    .identity = {.host = 1 + rank / HOST_RANKS, .rank = rank}},
                           .comms = calloc(MOST_COMMS, sizeof *state.comms),
                           .calls = calloc(DEPTH, sizeof *state.calls)};
        if (state.comms == NULL || state.calls == NULL) {
            shc_state_free(&state);
            return shc_fail(SHC_ERR_MEMORY, "out of memory for a survey of %d ranks", ranks);
        }
        snprintf(state.head.identity.host_name, sizeof state.head.identity.host_name, "node%d",
                 rank / HOST_RANKS);
        act(&state, hang, ranks, rank == odd_rank);
        SHC_TRY(shc_survey_add(survey, &state));
    }
    return SHC_OK;
}
