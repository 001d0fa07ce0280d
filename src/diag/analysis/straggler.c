/* Follows waits from communicator to communicator, to the ranks that wait for nobody. */
#include <stdlib.h>

#include "diag/analysis/inquiry.h"

typedef struct search {
    shc_inquiry *inquiry;
    shc_waiting least;  /* the stalls that count */
    shc_roster **queue; /* those that are suspect */
    size_t count;
    bool is_unheard_of; /* it starts from waits that no warning has spoken of */
} search;

static void suspect(search *in, shc_roster *roster)
{
    if (!roster->is_suspect) {
        roster->is_suspect = true;
        in->queue[in->count++] = roster;
    }
}

typedef enum urgency {
    MOVING,
    STALLED,
    AWAITED,
    WARNED_OF,
    DUE,
    OVERDUE
} urgency;

static urgency urgency_of(const shc_seat *seat)
{
    if (shc_seat_is_overdue(seat)) {
        return OVERDUE;
    }
    if (shc_seat_is_due(seat)) {
        return seat->roster->warned != 0 ? WARNED_OF : DUE;
    }
    return shc_seat_waits(seat, SHC_WAITING_POLLED) ? AWAITED : seat->has_stall ? STALLED : MOVING;
}

/* A brief stall must not take the blame for a long one, so only the most urgent are followed. */
static void start(search *in)
{
    const shc_index *index = &in->inquiry->index;
    urgency most = STALLED;
    for (size_t i = 0; i < index->seat_count; i++) {
        most = urgency_of(&index->seats[i]) > most ? urgency_of(&index->seats[i]) : most;
    }
    in->least = most > STALLED ? SHC_WAITING_POLLED : SHC_WAITING_NOBODY;
    in->is_unheard_of = most == DUE;
    for (size_t i = 0; i < index->seat_count; i++) {
        if (urgency_of(&index->seats[i]) == most) {
            suspect(in, index->seats[i].roster);
        }
    }
}

static void blame(shc_inquiry *inquiry, const shc_state *state, shc_role otherwise)
{
    shc_role role = otherwise;
    if (state->head.process == SHC_PROCESS_STOPPED) {
        role = SHC_ROLE_STOPPED;
    } else if (shc_index_has_finished(&inquiry->index, state)) {
        role = SHC_ROLE_FINISHED;
    }
    shc_inquiry_add_rank(inquiry, shc_state_rank(state), role, true);
}

/* A stream that is behind in the background, as for a prefetch, counts only if it holds up a call.
 */
static bool blame_own_wait(const search *in, const shc_seat *seat, uint64_t sequence)
{
    bool holds_up_call = !seat->is_needed && seat->entry->tally.ended < sequence;
    if (!shc_seat_waits_for_itself(seat) || !(holds_up_call || shc_seat_waits(seat, in->least))) {
        return false;
    }
    shc_part part = shc_part_of_waiter(seat);
    part.role = seat->entry->stall.manner == SHC_WAITS_FOR_STREAM ? SHC_ROLE_STREAM : SHC_ROLE_GPU;
    part.is_culprit = true;
    shc_inquiry_add(in->inquiry, part);
    return true;
}

/* `sequence` is the last call that anybody waits in. */
static void look_at_member(search *in, const shc_seat *seat, uint64_t sequence)
{
    const shc_index *index = &in->inquiry->index;
    const shc_tally *tally = &seat->entry->tally;
    if (shc_index_rank_waits(index, seat->state, SHC_WAITING_POLLED)) {
        for (const shc_seat *other = shc_index_seats_of(index, seat->state);
             seat->is_needed && other != NULL; other = other->next_of_rank) {
            if (shc_seat_waits(other, SHC_WAITING_POLLED)) {
                suspect(in, other->roster);
            }
        }
        return;
    }
    bool is_stopped = seat->state->head.process == SHC_PROCESS_STOPPED;
    bool is_outside = (seat->entry->facts.flags & SHC_COMM_NEEDS_CALLER) &&
                      tally->posted > tally->ended && in->least != SHC_WAITING_NOBODY;
    if (seat->is_needed) {
        bool is_queued = !seat->is_partner && sequence != 0 && tally->posted >= sequence;
        blame(in->inquiry, seat->state, is_queued ? SHC_ROLE_OUTSIDE : SHC_ROLE_ABSENT);
    } else if (tally->ended < sequence && (is_stopped || is_outside)) {
        blame(in->inquiry, seat->state, SHC_ROLE_OUTSIDE);
    } else if (shc_ranks_have(&index->stragglers, seat->rank)) {
        blame(in->inquiry, seat->state, SHC_ROLE_SLOW);
    }
}

static void look_at_roster(search *in, shc_roster *roster)
{
    shc_roster_mark_needed(&in->inquiry->index, roster, in->least);
    uint64_t sequence = 0;
    for (size_t i = 0; i < roster->count; i++) {
        if (shc_seat_waits(&roster->seats[i], in->least)) {
            sequence = shc_max(sequence, shc_seat_sequence(&roster->seats[i]));
        }
    }
    for (size_t i = 0; i < roster->count; i++) {
        if (!blame_own_wait(in, &roster->seats[i], sequence)) {
            look_at_member(in, &roster->seats[i], sequence);
        }
    }
    for (size_t i = 0; i < roster->unseated.count; i++) {
        const shc_state *state = shc_survey_find(in->inquiry->survey, roster->unseated.items[i]);
        if (state != NULL && state->head.source == SHC_SOURCE_MUTE) {
            shc_inquiry_add_rank(in->inquiry, shc_state_rank(state), SHC_ROLE_FROZEN, true);
        }
    }
}

static bool blame_missing_records(const search *in)
{
    for (size_t r = 0; r < in->count; r++) {
        const shc_ranks *unseated = &in->queue[r]->unseated;
        for (size_t i = 0; i < unseated->count; i++) {
            if (shc_inquiry_known(in->inquiry, unseated->items[i]) == NULL) {
                shc_inquiry_add_rank(in->inquiry, unseated->items[i], SHC_ROLE_UNKNOWN, true);
            }
        }
    }
    return in->inquiry->part_count > 0;
}

/* Nobody who is known is absent. */
static shc_verdict look_further(const search *in)
{
    shc_inquiry *inquiry = in->inquiry;
    if (inquiry->survey->is_past && blame_missing_records(in)) {
        return SHC_VERDICT_STRAGGLER;
    }
    shc_ranks ends = {0};
    if (shc_blame_silent_hosts(inquiry) || shc_blame_broken_links(inquiry, in->least, &ends)) {
        shc_ranks_free(&ends);
        return SHC_VERDICT_NETWORK;
    }
    for (size_t i = 0; i < ends.count; i++) {
        const shc_state *state = shc_inquiry_known(inquiry, ends.items[i]);
        if (state != NULL) {
            blame(inquiry, state, SHC_ROLE_SLOW);
        }
    }
    shc_ranks_free(&ends);
    bool must_speak = inquiry->finding->is_due || inquiry->finding->is_overdue;
    return inquiry->part_count > 0 || must_speak ? SHC_VERDICT_STRAGGLER : SHC_VERDICT_NONE;
}

/* Those that wait for themselves have their part already. */
static void add_waiters(const search *in, const shc_roster *roster)
{
    for (const shc_seat *seat = roster->seats; seat < roster->seats + roster->count; seat++) {
        if (shc_seat_waits(seat, in->least) && !shc_seat_waits_for_itself(seat)) {
            shc_inquiry_add(in->inquiry, shc_part_of_waiter(seat));
        }
    }
}

static shc_verdict follow(search *in)
{
    start(in);
    for (size_t i = 0; i < in->count; i++) {
        size_t culprits = in->inquiry->part_count;
        look_at_roster(in, in->queue[i]);
        in->inquiry->finding->is_news |=
            in->is_unheard_of && in->queue[i]->warned == 0 && in->inquiry->part_count > culprits;
    }
    bool has_culprits = in->inquiry->part_count > 0;
    if (in->count > 0 && !has_culprits && shc_blame_polling_cycle(in->inquiry)) {
        return SHC_VERDICT_STRAGGLER;
    }
    shc_verdict verdict = has_culprits ? SHC_VERDICT_STRAGGLER : look_further(in);
    for (size_t i = 0; verdict != SHC_VERDICT_NONE && i < in->count; i++) {
        add_waiters(in, in->queue[i]);
    }
    return verdict;
}

void shc_find_straggler(shc_inquiry *inquiry)
{
    search all = {.inquiry = inquiry};
    size_t capacity = 0;
    if (shc_inquiry_check(inquiry, shc_reserve(&all.queue, &capacity, inquiry->index.roster_count,
                                               sizeof *all.queue))) {
        inquiry->finding->verdict = follow(&all);
    }
    free(all.queue);
}
