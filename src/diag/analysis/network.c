/* Finds hosts that do not answer, and pairs of hosts between which data does not move. */
#include <stdlib.h>

#include "base/error.h"
#include "diag/analysis/inquiry.h"

static void add_link(shc_inquiry *inquiry, shc_broken_link link)
{
    shc_finding *finding = inquiry->finding;
    if (shc_inquiry_check(inquiry, shc_reserve(&finding->links, &inquiry->link_capacity,
                                               finding->link_count + 1, sizeof link))) {
        finding->links[finding->link_count++] = link;
    }
}

static void add_tried_link(shc_inquiry *inquiry, const shc_state_head *head)
{
    const char *address = head->tried_at[0] != '\0' ? head->tried_at : head->identity.address;
    add_link(inquiry, (shc_broken_link){head->tried_from, head->tried_from_address,
                                        head->identity.host_name, address, true});
}

static const char *host_of(const shc_broken_link *link, bool later_name)
{
    return (strcmp(link->from, link->to) > 0) == later_name ? link->from : link->to;
}

static int by_pair(const shc_broken_link *a, const shc_broken_link *b)
{
    int order = strcmp(host_of(a, false), host_of(b, false));
    return order != 0 ? order : strcmp(host_of(a, true), host_of(b, true));
}

static int by_pair_and_address(const void *left, const void *right)
{
    const shc_broken_link *a = left;
    const shc_broken_link *b = right;
    int order = by_pair(a, b);
    return order != 0 ? order : strcmp(a->to_address, b->to_address);
}

/* Leaves one link for each pair of hosts, whichever way it points. */
static void merge_links(shc_finding *finding)
{
    shc_sort(finding->links, finding->link_count, sizeof *finding->links, by_pair_and_address);
    size_t kept = 0;
    for (size_t i = 0; i < finding->link_count; i++) {
        if (kept == 0 || by_pair(&finding->links[kept - 1], &finding->links[i]) != 0) {
            finding->links[kept++] = finding->links[i];
        }
    }
    finding->link_count = kept;
}

/* ---- Hosts that do not answer ---- */

static shc_role role_of_silent(const shc_state *state)
{
    if (state == NULL) {
        return SHC_ROLE_UNKNOWN;
    }
    return state->head.source == SHC_SOURCE_REFUSED ? SHC_ROLE_REFUSED : SHC_ROLE_UNREACHABLE;
}

static bool is_silent(const shc_state *state)
{
    return state == NULL || state->head.source > SHC_SOURCE_MUTE;
}

static bool suspects_a_silent_member(const shc_inquiry *inquiry)
{
    for (size_t r = 0; r < inquiry->index.roster_count; r++) {
        const shc_roster *roster = &inquiry->index.rosters[r];
        for (size_t i = 0; roster->is_suspect && i < roster->unseated.count; i++) {
            /* In a creation, a rank need not have a watchdog yet. */
            const shc_state *state = shc_survey_find(inquiry->survey, roster->unseated.items[i]);
            if (shc_comm_is_forming(roster->facts)
                    ? role_of_silent(state) == SHC_ROLE_UNREACHABLE && is_silent(state)
                    : is_silent(state)) {
                return true;
            }
        }
    }
    return false;
}

/* The sides are counted over the whole job, however small the communicator that has stalled. */
bool shc_blame_silent_hosts(shc_inquiry *inquiry)
{
    if (!suspects_a_silent_member(inquiry)) {
        return false;
    }
    const shc_survey *survey = inquiry->survey;
    const shc_ranks *missing = &inquiry->finding->missing;
    size_t silent = 0;
    size_t heard = 0;
    for (size_t i = 0; i < missing->count; i++) {
        silent += is_silent(shc_survey_find(survey, missing->items[i]));
    }
    for (size_t i = 0; i < survey->count; i++) {
        heard += !is_silent(&survey->states[i]);
    }
    for (size_t i = 0; i < missing->count; i++) {
        const shc_state *state = shc_survey_find(survey, missing->items[i]);
        if (is_silent(state)) {
            shc_inquiry_add_rank(inquiry, missing->items[i], role_of_silent(state),
                                 silent <= heard);
        }
    }
    for (const shc_state *state = survey->states; state < survey->states + survey->count; state++) {
        if (is_silent(state)) {
            add_tried_link(inquiry, &state->head);
        } else if (heard <= silent) {
            shc_inquiry_add_rank(inquiry, shc_state_rank(state), SHC_ROLE_CUT_OFF, true);
        }
    }
    merge_links(inquiry->finding);
    return true;
}

/* ---- Data that does not move ---- */

typedef struct chains {
    shc_inquiry *inquiry;
    size_t *walk_of_seat; /* which walk came to it first, from 1 */
    shc_ranks *ends;
} chains;

static const shc_seat *awaited_seat(const shc_seat *seat)
{
    return seat->has_stall ? shc_roster_seat(seat->roster, seat->entry->stall.awaited) : NULL;
}

static bool are_apart(const shc_state *a, const shc_state *b)
{
    return a->head.identity.host != b->head.identity.host;
}

static void add_stalled_link(shc_inquiry *inquiry, const shc_state *waiter, const shc_state *sender)
{
    const shc_identity *from = &sender->head.identity;
    const shc_identity *to = &waiter->head.identity;
    add_link(inquiry,
             (shc_broken_link){from->host_name, from->address, to->host_name, to->address, false});
}

/* Whether the rank that `seat` awaits has done its part in the call. */
static bool awaited_has_ended(const shc_seat *seat, const shc_state *awaited)
{
    uint64_t sequence = seat->entry->stall.call.signature.sequence;
    const shc_seat *theirs = awaited_seat(seat);
    bool has_left =
        awaited->head.presence.life == SHC_LIFE_LEFT && awaited->head.failure.status == SHC_OK;
    return sequence != 0 && (theirs != NULL ? theirs->entry->tally.ended >= sequence : has_left);
}

static void look_for_lost_data(chains *in, const shc_seat *seat)
{
    const shc_state *awaited = shc_inquiry_known(in->inquiry, seat->entry->stall.awaited);
    if (awaited != NULL && are_apart(seat->state, awaited) && awaited_has_ended(seat, awaited)) {
        add_stalled_link(in->inquiry, seat->state, awaited);
    }
}

/* The rank that has come least far was the first to stall. Edges between hosts count first. */
static void look_at_cycle(chains *in, const shc_seat *start)
{
    uint64_t least_advance[2] = {UINT64_MAX, UINT64_MAX};
    bool crosses = false;
    const shc_seat *seat = start;
    do {
        bool is_across = are_apart(seat->state, awaited_seat(seat)->state);
        least_advance[is_across] = shc_min(least_advance[is_across], seat->entry->stall.advance);
        crosses |= is_across;
        seat = awaited_seat(seat);
    } while (seat != start);
    do {
        const shc_seat *next = awaited_seat(seat);
        if (are_apart(seat->state, next->state) == crosses &&
            seat->entry->stall.advance == least_advance[crosses]) {
            if (crosses) {
                add_stalled_link(in->inquiry, seat->state, next->state);
            } else {
                shc_inquiry_check(in->inquiry, shc_ranks_add(in->ends, next->rank));
            }
        }
        seat = next;
    } while (seat != start);
}

static void follow_chain(chains *in, const shc_seat *start)
{
    const shc_seat *seats = in->inquiry->index.seats;
    size_t walk = (size_t)(start - seats) + 1;
    const shc_seat *seat = start;
    while (in->walk_of_seat[seat - seats] == 0) {
        in->walk_of_seat[seat - seats] = walk;
        int awaited = seat->entry->stall.awaited;
        const shc_seat *next = awaited_seat(seat);
        bool goes_on = next != NULL && next->has_stall && next->entry->stall.awaited >= 0 &&
                       !awaited_has_ended(seat, next->state);
        if (!goes_on) {
            if (awaited >= 0) {
                shc_inquiry_check(in->inquiry, shc_ranks_add(in->ends, awaited));
            }
            return;
        }
        seat = next;
    }
    if (in->walk_of_seat[seat - seats] == walk) {
        look_at_cycle(in, seat);
    }
}

/* Whether all members have posted what is waited for, and the data should move by itself. */
static bool should_move(const shc_roster *roster, shc_waiting least)
{
    for (size_t i = 0; i < roster->count; i++) {
        const shc_seat *seat = &roster->seats[i];
        bool needs_caller = seat->entry->facts.flags & SHC_COMM_NEEDS_CALLER;
        if (seat->is_needed || (needs_caller && least == SHC_WAITING_NOBODY)) {
            return false;
        }
    }
    return true;
}

static bool any_should_move(const shc_index *index, shc_waiting least)
{
    bool should = false;
    for (size_t r = 0; r < index->roster_count; r++) {
        should |= index->rosters[r].is_suspect && should_move(&index->rosters[r], least);
    }
    return should;
}

static void look_at_stalls(chains *in, shc_waiting least, void (*look)(chains *, const shc_seat *))
{
    const shc_index *index = &in->inquiry->index;
    for (size_t r = 0; r < index->roster_count; r++) {
        const shc_roster *roster = &index->rosters[r];
        size_t seats = roster->is_suspect && should_move(roster, least) ? roster->count : 0;
        for (size_t i = 0; i < seats; i++) {
            if (shc_seat_waits(&roster->seats[i], least)) {
                look(in, &roster->seats[i]);
            }
        }
    }
}

/* Connections that failed: in this survey, or in a past job, in the one behind its report. */
static void add_tried_links(shc_inquiry *inquiry, const shc_state_head *head)
{
    if (head->tried_from[0] != '\0') {
        add_tried_link(inquiry, head);
    }
    for (size_t i = 0; inquiry->survey->is_past && i < head->silences.count; i++) {
        const shc_state *silent = shc_inquiry_known(inquiry, head->silences.ranks[i]);
        if (silent != NULL) {
            const shc_identity *to = &silent->head.identity;
            add_link(inquiry, (shc_broken_link){head->identity.host_name, head->identity.address,
                                                to->host_name, to->address, true});
        }
    }
}

/* The best kind of evidence that there is. */
static void find_links(chains *in, shc_waiting least)
{
    const shc_survey *survey = in->inquiry->survey;
    shc_finding *finding = in->inquiry->finding;
    for (const shc_state *state = survey->states; state < survey->states + survey->count; state++) {
        if (shc_state_is_known(state)) {
            add_tried_links(in->inquiry, &state->head);
        }
    }
    if (finding->link_count == 0) {
        look_at_stalls(in, least, look_for_lost_data);
    }
    if (finding->link_count == 0) {
        look_at_stalls(in, least, follow_chain);
    }
    merge_links(finding);
}

static bool is_in_every_link(const shc_finding *finding, const char *host)
{
    size_t i = 0;
    while (i < finding->link_count &&
           (strcmp(finding->links[i].from, host) == 0 || strcmp(finding->links[i].to, host) == 0)) {
        i++;
    }
    return i == finding->link_count;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* `hosts` has room for both ends of each link. */
static void blame_hosts(shc_inquiry *inquiry, const char **hosts)
{
    const shc_finding *finding = inquiry->finding;
    size_t count = 0;
    for (size_t i = 0; i < finding->link_count; i++) {
        hosts[count++] = finding->links[i].from;
        hosts[count++] = finding->links[i].to;
    }
    for (size_t i = 0; count > 2 && i < 2; i++) {
        if (is_in_every_link(finding, hosts[i])) {
            hosts[0] = hosts[i];
            count = 1;
        }
    }
    shc_sort(hosts, count, sizeof *hosts, by_name);
    for (size_t i = 0; i < inquiry->survey->count; i++) {
        const shc_identity *identity = &inquiry->survey->states[i].head.identity;
        const char *name = identity->host_name;
        if (bsearch(&name, hosts, count, sizeof *hosts, by_name) != NULL) {
            shc_inquiry_add_rank(inquiry, identity->rank, SHC_ROLE_CUT_OFF, true);
        }
    }
}

bool shc_blame_broken_links(shc_inquiry *inquiry, shc_waiting least, shc_ranks *chain_ends)
{
    size_t seats = inquiry->index.seat_count;
    chains all = {inquiry, calloc(seats + 1, sizeof *all.walk_of_seat), chain_ends};
    const char **hosts =
        calloc(2 * (seats + (1 + SHC_FEW_RANKS) * inquiry->survey->count) + 1, sizeof *hosts);
    if (all.walk_of_seat == NULL || hosts == NULL) {
        shc_inquiry_check(inquiry, shc_fail(SHC_ERR_MEMORY, "out of memory to follow waits"));
    } else if (any_should_move(&inquiry->index, least)) {
        find_links(&all, least);
        blame_hosts(inquiry, hosts);
    }
    free(all.walk_of_seat);
    free(hosts);
    return inquiry->finding->link_count > 0;
}
