/* Sorts the entries of a survey by communicator. */
#include "diag/analysis/index.h"

#include <stdlib.h>

#include "base/error.h"

/* A few bytes of runs can claim a million members, so those without an entry are rationed. */
enum {
    MOST_UNSEATED = 1 << 18,
    MOST_CREATIONS = 64
};

static bool counts(const shc_survey *survey, const shc_comm_entry *entry)
{
    return entry->facts.size > 0 && (survey->is_past || !entry->tally.failed);
}

static shc_status list_stragglers(shc_index *index)
{
    for (size_t i = 0; index->survey->is_past && i < index->survey->count; i++) {
        const shc_few_ranks *stragglers = &index->survey->states[i].head.stragglers;
        for (size_t s = 0; s < shc_min(stragglers->count, SHC_FEW_RANKS); s++) {
            SHC_TRY(shc_ranks_add(&index->stragglers, stragglers->ranks[s]));
        }
    }
    shc_ranks_sort(&index->stragglers);
    return SHC_OK;
}

static bool is_stalled(const shc_index *index, const shc_state *state, const shc_stall *stall)
{
    const shc_survey *survey = index->survey;
    const shc_state_head *head = &state->head;
    bool has_ended = head->process == SHC_PROCESS_GONE || head->presence.life == SHC_LIFE_EXITED;
    return (stall->seal != 0 || stall->epoch != 0) && head->process != SHC_PROCESS_STOPPED &&
           (survey->is_past || !has_ended) &&
           (shc_manner_is_own(stall->manner) ||
            !shc_ranks_have(&index->stragglers, shc_state_rank(state)));
}

static int by_comm_and_rank(const void *left, const void *right)
{
    const shc_seat *a = left;
    const shc_seat *b = right;
    SHC_ORDER_BY(a->comm_id, b->comm_id);
    SHC_ORDER_BY(a->rank, b->rank);
    SHC_ORDER_BY(b->entry->tally.posted, a->entry->tally.posted);
    SHC_ORDER_BY((uintptr_t)a->entry, (uintptr_t)b->entry);
    return 0;
}

static void take_seats(shc_index *index)
{
    const shc_survey *survey = index->survey;
    for (size_t i = 0; i < survey->count; i++) {
        const shc_state *state = &survey->states[i];
        for (size_t c = 0; shc_state_is_known(state) && c < state->comm_count; c++) {
            const shc_comm_entry *entry = &state->comms[c];
            if (counts(survey, entry)) {
                index->seats[index->seat_count++] =
                    (shc_seat){.comm_id = entry->facts.id,
                               .rank = shc_state_rank(state),
                               .has_stall = is_stalled(index, state, &entry->stall),
                               .state = state,
                               .entry = entry};
            }
        }
    }
}

/* Leaves one for each rank on each communicator. */
static void sort_seats(shc_index *index)
{
    size_t count = index->seat_count;
    shc_sort(index->seats, count, sizeof *index->seats, by_comm_and_rank);
    index->seat_count = 0;
    for (size_t i = 0; i < count; i++) {
        const shc_seat *seat = &index->seats[i];
        if (i == 0 || seat->comm_id != seat[-1].comm_id || seat->rank != seat[-1].rank) {
            index->seats[index->seat_count++] = *seat;
        }
    }
}

/* A rank that had left may be there with a new watchdog, which has yet to meet any other. One that
 * has failed was still in the job at the time. */
static bool could_come(const shc_state *state, const shc_comm_facts *facts)
{
    bool had_left =
        state->head.presence.life == SHC_LIFE_LEFT && state->head.failure.status == SHC_OK;
    return shc_state_is_known(state) && !had_left &&
           shc_facts_have_member(facts, shc_state_rank(state));
}

/* Gives a blank seat to each member of the creations that have a stall. It sorts after a real one.
 */
static shc_status seat_absentees(shc_index *index, size_t capacity)
{
    const shc_survey *survey = index->survey;
    shc_comm_entry *blank = index->blanks;
    for (size_t i = 0, count = index->seat_count;
         i < count && blank < index->blanks + MOST_CREATIONS; i++) {
        const shc_comm_facts *facts = &index->seats[i].entry->facts;
        if (!index->seats[i].has_stall || !shc_comm_is_forming(facts) ||
            (blank > index->blanks && blank[-1].facts.id == facts->id)) {
            continue;
        }
        blank->facts = *facts;
        SHC_TRY(shc_reserve(&index->seats, &capacity, index->seat_count + survey->count,
                            sizeof *index->seats));
        for (const shc_state *state = survey->states; state < survey->states + survey->count;
             state++) {
            if (could_come(state, facts)) {
                index->seats[index->seat_count++] = (shc_seat){.comm_id = facts->id,
                                                               .rank = shc_state_rank(state),
                                                               .state = state,
                                                               .entry = blank};
            }
        }
        blank++;
    }
    if (blank > index->blanks) {
        sort_seats(index);
    }
    return SHC_OK;
}

static void fill_rosters(shc_index *index)
{
    shc_roster *roster = index->rosters;
    for (size_t i = 0; i < index->seat_count; i++) {
        shc_seat *seat = &index->seats[i];
        roster += i > 0 && seat->comm_id != seat[-1].comm_id;
        if (roster->count++ == 0) {
            index->roster_count++;
            *roster = (shc_roster){.facts = &seat->entry->facts, .seats = seat, .count = 1};
        }
        if (seat->has_stall && !roster->has_stall) {
            roster->facts = &seat->entry->facts; /* findings outlive a blank's */
            roster->has_stall = true;
        }
        roster->warned |= shc_seat_waits(seat, SHC_WAITING_POLLED) ? seat->state->head.warned : 0;
        seat->roster = roster;
        shc_seat **first = &index->first_of_rank[seat->state - index->survey->states];
        seat->next_of_rank = *first;
        *first = seat;
    }
}

static void find_reaches(shc_roster *roster)
{
    unsigned flags = 0;
    for (size_t i = 0; i < roster->count; i++) {
        flags |= roster->seats[i].entry->facts.flags;
    }
    for (size_t i = 0; i < roster->count; i++) {
        shc_seat *seat = &roster->seats[i];
        const shc_tally *tally = &seat->entry->tally;
        /* The stall may have been read later than the tally. And nobody waits for itself. */
        seat->reach = shc_max(flags & SHC_COMM_OF_NCCL ? tally->started : tally->posted,
                              shc_seat_sequence(seat));
        if ((flags & SHC_COMM_POSTS_ITSELF) && tally->posted != tally->ended) {
            seat->reach = UINT64_MAX;
        }
    }
}

/* The member that keeps `seat` from ending its oldest call: either it has not posted that call, and
 * *is_end is set, or it is itself stalled in that call or an earlier one. NULL if neither is so. */
static shc_seat *next_in_chain(const shc_seat *seat, bool *is_end)
{
    const shc_stall *stall = &seat->entry->stall;
    uint64_t sequence = stall->call.signature.sequence;
    shc_seat *next = shc_roster_seat(seat->roster, stall->awaited);
    *is_end = false;
    if (!seat->has_stall || sequence <= seat->entry->tally.ended || next == NULL || next == seat) {
        return NULL;
    }
    *is_end = next->reach < sequence;
    return *is_end || next->entry->stall.call.signature.sequence <= sequence ? next : NULL;
}

/* Each seat is walked over twice at most: once to find the end, and once to note it. */
static void trace_chain(shc_seat *start)
{
    shc_seat *at = start;
    bool is_end = false;
    uint64_t hash = 0;
    size_t length = 0;
    for (; at != NULL && !is_end && !at->is_traced; length++) {
        at->is_traced = true;
        hash = shc_hash_word(hash, at->entry->stall.epoch);
        at = next_in_chain(at, &is_end);
    }
    if (at == NULL) {
        return;
    }
    shc_seat *end = is_end ? at : at->chain_end; /* still NULL if the chain has met itself */
    hash = shc_hash_word(hash, is_end ? at->reach : at->chain_hash);
    for (at = start; at != NULL && length > 0; length--) {
        at->chain_end = end;
        at->chain_hash = hash;
        at = next_in_chain(at, &is_end);
    }
}

static shc_status add_if_unseated(shc_roster *roster, int64_t rank)
{
    bool is_rank = rank >= 0 && rank < SHC_MOST_RANKS;
    return is_rank && shc_roster_seat(roster, (int)rank) == NULL
               ? shc_ranks_add(&roster->unseated, (int)rank)
               : SHC_OK;
}

static shc_status list_unseated(shc_index *index, shc_roster *roster, size_t *ration)
{
    const shc_comm_facts *facts = roster->facts;
    if (roster->count >= (size_t)facts->size) {
        return SHC_OK;
    }
    size_t gaps = (size_t)facts->size - roster->count;
    bool is_affordable = gaps <= *ration;
    index->is_abridged |= !is_affordable;
    *ration -= is_affordable ? gaps : 0;
    for (size_t r = 0; is_affordable && r < facts->run_count; r++) {
        const shc_run *run = &facts->runs[r];
        for (int64_t i = 0; i < run->count; i++) {
            SHC_TRY(add_if_unseated(roster, run->first + i * run->stride));
        }
    }
    /* Even without runs, a rank that is awaited is a member. */
    for (size_t i = 0; i < roster->count; i++) {
        if (roster->seats[i].has_stall) {
            SHC_TRY(add_if_unseated(roster, roster->seats[i].entry->stall.awaited));
        }
    }
    shc_ranks_sort(&roster->unseated);
    return SHC_OK;
}

shc_status shc_index_build(shc_index *index, const shc_survey *survey)
{
    size_t entries = 0;
    for (size_t i = 0; i < survey->count; i++) {
        entries += survey->states[i].comm_count;
    }
    *index = (shc_index){.survey = survey,
                         .seats = calloc(entries + 1, sizeof *index->seats),
                         .rosters = calloc(entries + 1, sizeof *index->rosters),
                         .first_of_rank = calloc(survey->count + 1, sizeof *index->first_of_rank),
                         .blanks = calloc(MOST_CREATIONS, sizeof *index->blanks)};
    if (index->seats == NULL || index->rosters == NULL || index->first_of_rank == NULL ||
        index->blanks == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the analysis of %zu ranks",
                        survey->count);
    }
    SHC_TRY(list_stragglers(index));
    take_seats(index);
    sort_seats(index);
    SHC_TRY(seat_absentees(index, entries + 1));
    fill_rosters(index);
    size_t ration = MOST_UNSEATED;
    for (size_t i = 0; i < index->roster_count; i++) {
        find_reaches(&index->rosters[i]);
        SHC_TRY(list_unseated(index, &index->rosters[i], &ration));
    }
    for (size_t i = 0; i < index->seat_count; i++) {
        if (index->seats[i].has_stall && index->seats[i].entry->stall.needs == 0) {
            trace_chain(&index->seats[i]);
        }
    }
    for (size_t i = 0; i < index->seat_count; i++) {
        if (index->seats[i].entry->stall.needs != 0) { /* chains only passed through it */
            index->seats[i].chain_end = NULL;
            index->seats[i].chain_hash = 0;
        }
    }
    return shc_index_find_partners(index);
}

void shc_index_free(shc_index *index)
{
    for (size_t i = 0; i < index->roster_count; i++) {
        shc_ranks_free(&index->rosters[i].unseated);
    }
    free(index->rosters);
    free(index->seats);
    free(index->first_of_rank);
    free(index->blanks);
    free(index->partners);
    shc_ranks_free(&index->stragglers);
}

bool shc_index_rank_waits(const shc_index *index, const shc_state *state, shc_waiting least)
{
    const shc_seat *seat = shc_index_seats_of(index, state);
    while (seat != NULL && !shc_seat_waits(seat, least)) {
        seat = seat->next_of_rank;
    }
    return seat != NULL;
}

bool shc_index_has_finished(const shc_index *index, const shc_state *state)
{
    if (state->head.presence.life != SHC_LIFE_FINALIZED) {
        return false;
    }
    const shc_seat *seat = shc_index_seats_of(index, state);
    while (seat != NULL && seat->entry->stall.waiting != SHC_WAITING_BLOCKED) {
        seat = seat->next_of_rank;
    }
    return seat == NULL;
}

static int by_rank(const void *rank, const void *seat)
{
    SHC_ORDER_BY(*(const int *)rank, ((const shc_seat *)seat)->rank);
    return 0;
}

shc_seat *shc_roster_seat(const shc_roster *roster, int rank)
{
    return bsearch(&rank, roster->seats, roster->count, sizeof *roster->seats, by_rank);
}

bool shc_seat_needs(const shc_index *index, const shc_seat *waiter, const shc_seat *member)
{
    bool needs = member->reach < waiter->entry->stall.needs || member == waiter->chain_end;
    for (size_t i = 0; !needs && i < waiter->partner_count; i++) {
        needs = shc_index_partner(index, waiter, i) == member;
    }
    return needs;
}

void shc_roster_mark_needed(const shc_index *index, shc_roster *roster, shc_waiting least)
{
    shc_seat *end = roster->seats + roster->count;
    uint64_t needs = 0;
    for (const shc_seat *seat = roster->seats; seat < end; seat++) {
        needs = shc_seat_waits(seat, least) ? shc_max(needs, seat->entry->stall.needs) : needs;
    }
    for (shc_seat *seat = roster->seats; seat < end; seat++) {
        seat->is_needed = seat->reach < needs;
    }
    for (const shc_seat *seat = roster->seats; seat < end; seat++) {
        if (shc_seat_waits(seat, least) && seat->chain_end != NULL) {
            seat->chain_end->is_needed = true;
        }
        for (size_t i = 0; shc_seat_waits(seat, least) && i < seat->partner_count; i++) {
            shc_index_partner(index, seat, i)->is_needed = true;
        }
    }
}
