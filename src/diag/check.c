/* Checks a state that has come from a file or from the network. */
#include "diag/check.h"

#include "base/error.h"

void shc_repair_text(char *text, size_t capacity)
{
    text[capacity - 1] = '\0';
    shc_make_printable(text);
}

static shc_status demand(bool holds, const char *what)
{
    return holds ? SHC_OK : shc_fail(SHC_ERR_ARGUMENT, "%s is out of range", what);
}

static bool is_rank_or_none(int64_t rank)
{
    return rank == -1 || shc_is_rank(rank);
}

bool shc_few_ranks_are_valid(const shc_few_ranks *losses)
{
    bool valid = losses->count <= SHC_FEW_RANKS;
    for (size_t i = 0; valid && i < losses->count; i++) {
        valid = shc_is_rank(losses->ranks[i]);
    }
    return valid;
}

static shc_status check_head(shc_state_head *head)
{
    SHC_REPAIR(head->identity.host_name);
    SHC_REPAIR(head->identity.address);
    SHC_REPAIR(head->phase.name);
    SHC_REPAIR(head->tried_from);
    SHC_REPAIR(head->tried_from_address);
    SHC_REPAIR(head->tried_at);
    SHC_REPAIR(head->failure.error);
    SHC_TRY(demand(shc_is_rank(head->identity.rank) && is_rank_or_none(head->leader), "its rank"));
    SHC_TRY(demand(head->source < SHC_SOURCE_END && head->process < SHC_PROCESS_END &&
                       head->presence.life < SHC_LIFE_END,
                   "the state of its process"));
    SHC_TRY(demand(head->pulse.ns_per_tick >= 0 && head->pulse.ns_per_tick < 1e9, "its clock"));
    SHC_TRY(demand(shc_few_ranks_are_valid(&head->losses) &&
                       shc_few_ranks_are_valid(&head->silences) &&
                       shc_few_ranks_are_valid(&head->stragglers),
                   "a lost rank"));
    return demand(head->failure.status <= SHC_LAST_STATUS, "its status");
}

static shc_status check_signature(shc_signature *signature)
{
    SHC_REPAIR(signature->label);
    return demand(shc_signature_is_valid(signature), "a call's kind, dtype or operator");
}

static bool has_valid_members(const shc_comm_facts *facts)
{
    if (!shc_is_rank((int64_t)facts->size - 1) || facts->run_count > SHC_RECORD_RUNS) {
        return false;
    }
    int64_t members = 0;
    int64_t last = -1;
    for (const shc_run *run = facts->runs; run < facts->runs + facts->run_count; run++) {
        if (run->first <= last || run->stride < 1 || run->count < 1) {
            return false;
        }
        last = run->first + (int64_t)run->stride * (run->count - 1);
        members += run->count;
    }
    return facts->run_count == 0 || (members == facts->size && shc_is_rank(last));
}

static shc_status check_comm(shc_comm_entry *comm)
{
    shc_stall *stall = &comm->stall;
    SHC_REPAIR(comm->facts.name);
    SHC_REPAIR(stall->activity);
    SHC_TRY(demand(has_valid_members(&comm->facts), "a communicator's list of ranks"));
    SHC_TRY(demand(comm->facts.flags <= SHC_COMM_ALL_FLAGS && comm->tally.failed <= 1,
                   "a communicator's state"));
    SHC_TRY(demand(stall->waiting < SHC_WAITING_END && is_rank_or_none(stall->awaited) &&
                       is_rank_or_none(stall->stranger_rank),
                   "a wait"));
    SHC_TRY(
        demand(stall->manner < SHC_MANNER_END && stall->want_count <= SHC_MOST_WANTS, "a wait"));
    for (size_t i = 0; i < stall->want_count; i++) {
        SHC_TRY(demand(is_rank_or_none(stall->wants[i].peer), "a wait"));
    }
    SHC_TRY(check_signature(&stall->call.signature));
    return check_signature(&stall->stranger);
}

static shc_status check_sites(shc_site *sites, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        SHC_REPAIR(sites[i].function);
        SHC_REPAIR(sites[i].file);
        SHC_TRY(demand(sites[i].kind < SHC_SITE_END, "the kind of a call site"));
    }
    return SHC_OK;
}

static shc_status check_stack(shc_stack *stack, size_t frames)
{
    SHC_REPAIR(stack->thread_name);
    SHC_REPAIR(stack->blocked_in);
    SHC_REPAIR(stack->problem);
    return demand(stack->state < SHC_THREAD_END && stack->frame_count <= SHC_MOST_STACK_FRAMES &&
                      (size_t)stack->first_frame + stack->frame_count <= frames,
                  "a stack");
}

static int by_peer(const void *left, const void *right)
{
    return shc_flow_peer(left) - shc_flow_peer(right);
}

static shc_status check_flows(shc_state *state)
{
    for (size_t i = 0; i < state->flow_count; i++) {
        SHC_TRY(demand(state->flows[i].key - 1 < SHC_MOST_RANKS, "the peer of some messages"));
    }
    shc_sort(state->flows, state->flow_count, sizeof *state->flows, by_peer);
    return SHC_OK;
}

shc_status shc_state_check(shc_state *state)
{
    SHC_TRY(check_flows(state));
    SHC_TRY(check_head(&state->head));
    for (size_t i = 0; i < state->comm_count; i++) {
        SHC_TRY(check_comm(&state->comms[i]));
    }
    for (size_t i = 0; i < state->call_count; i++) {
        SHC_TRY(check_signature(&state->calls[i].signature));
    }
    for (size_t i = 0; i < state->stack_count; i++) {
        SHC_TRY(check_stack(&state->stacks[i], state->frame_count));
    }
    SHC_TRY(check_sites(state->sites, state->site_count));
    return check_sites(state->frames, state->frame_count);
}
