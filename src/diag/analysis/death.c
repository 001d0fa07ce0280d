/* Finds processes that have ended while others still count on them. */
#include "diag/analysis/inquiry.h"

bool shc_inquiry_has_ended(const shc_inquiry *inquiry, int rank)
{
    const shc_state *state = shc_inquiry_known(inquiry, rank);
    if (state == NULL) {
        return shc_ranks_have(&inquiry->lost, rank);
    }
    const shc_state_head *head = &state->head;
    bool is_live = !inquiry->survey->is_past;
    return head->presence.life == SHC_LIFE_EXITED ||
           (is_live && head->process == SHC_PROCESS_GONE &&
            head->presence.life == SHC_LIFE_IN_JOB) ||
           (!(is_live && head->source == SHC_SOURCE_ITSELF) &&
            shc_ranks_have(&inquiry->lost, rank));
}

/* The two members that have posted most, so that one of them is always another than a given one. */
typedef struct leaders {
    const shc_seat *first;
    const shc_seat *second;
} leaders;

static leaders find_leaders(const shc_roster *roster)
{
    leaders found = {roster->seats, NULL};
    for (size_t i = 1; i < roster->count; i++) {
        const shc_seat *seat = &roster->seats[i];
        if (seat->entry->tally.posted > found.first->entry->tally.posted) {
            found = (leaders){seat, found.first};
        } else if (found.second == NULL ||
                   seat->entry->tally.posted > found.second->entry->tally.posted) {
            found.second = seat;
        }
    }
    return found;
}

static bool is_dead(const shc_inquiry *inquiry, const shc_seat *seat, leaders ahead)
{
    const shc_state_head *head = &seat->state->head;
    const shc_seat *other = seat == ahead.first ? ahead.second : ahead.first;
    /* If the communicator had failed by then, the rank's end is an effect and no cause. */
    if (other == NULL || seat->entry->tally.failed || !shc_inquiry_has_ended(inquiry, seat->rank)) {
        return false;
    }
    bool was_orderly = (seat->entry->facts.flags & SHC_COMM_FREED) ||
                       (head->presence.life == SHC_LIFE_EXITED &&
                        (head->presence.exit_status == 0 || head->failure.status != SHC_OK));
    return !was_orderly || seat->is_partner ||
           other->entry->tally.posted > seat->entry->tally.ended;
}

static void add_dead_members(shc_inquiry *inquiry, const shc_roster *roster, bool after_failure)
{
    size_t before = inquiry->part_count;
    leaders ahead = find_leaders(roster);
    for (const shc_seat *seat = roster->seats; seat < roster->seats + roster->count; seat++) {
        const shc_state_head *head = &seat->state->head;
        if ((head->failure.status != SHC_OK) == after_failure && is_dead(inquiry, seat, ahead)) {
            bool has_exited = head->presence.life == SHC_LIFE_EXITED;
            shc_inquiry_add_rank(inquiry, seat->rank,
                                 has_exited ? SHC_ROLE_EXITED : SHC_ROLE_KILLED, true);
        }
    }
    for (size_t i = 0; i < roster->unseated.count; i++) {
        int rank = roster->unseated.items[i];
        if (shc_ranks_have(&inquiry->lost, rank) && shc_inquiry_known(inquiry, rank) == NULL) {
            shc_inquiry_add_rank(inquiry, rank, SHC_ROLE_KILLED, true);
        }
    }
    if (inquiry->part_count == before) {
        return;
    }
    inquiry->finding->verdict = SHC_VERDICT_DEAD_RANK;
    for (const shc_seat *seat = roster->seats; seat < roster->seats + roster->count; seat++) {
        if (seat->has_stall && !is_dead(inquiry, seat, ahead)) {
            shc_inquiry_add(inquiry, shc_part_of_waiter(seat));
        }
    }
}

void shc_find_dead_ranks(shc_inquiry *inquiry, bool after_failure)
{
    for (size_t i = 0; i < inquiry->index.roster_count; i++) {
        add_dead_members(inquiry, &inquiry->index.rosters[i], after_failure);
    }
}
