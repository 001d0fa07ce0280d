/* Gathers ranks that have the same part in a fault into parties, and finds who waits for whom. */
#include <stdlib.h>

#include "base/error.h"
#include "diag/analysis/inquiry.h"

/* Parties times members can be vast. The first parties, which a report shows, are served first. */
enum {
    MOST_MEMBERS_LOOKED_AT = 1 << 20
};

bool shc_inquiry_check(shc_inquiry *inquiry, shc_status status)
{
    inquiry->status = inquiry->status == SHC_OK ? status : inquiry->status;
    return inquiry->status == SHC_OK;
}

const shc_state *shc_inquiry_known(const shc_inquiry *inquiry, int rank)
{
    const shc_state *state = shc_survey_find(inquiry->survey, rank);
    return state != NULL && shc_state_is_known(state) ? state : NULL;
}

void shc_inquiry_add(shc_inquiry *inquiry, shc_part part)
{
    if (shc_inquiry_check(inquiry, shc_reserve(&inquiry->parts, &inquiry->part_capacity,
                                               inquiry->part_count + 1, sizeof part))) {
        inquiry->parts[inquiry->part_count++] = part;
    }
}

void shc_inquiry_add_rank(shc_inquiry *inquiry, int rank, shc_role role, bool is_culprit)
{
    const shc_state *state = shc_inquiry_known(inquiry, rank);
    shc_part part = {.role = role, .is_culprit = is_culprit, .rank = rank, .state = state};
    if (state != NULL && role != SHC_ROLE_CUT_OFF) {
        part.key =
            shc_hash_text((uint32_t)state->head.presence.exit_status, state->head.phase.name);
        if (state->call_count > 0) {
            const shc_call_entry *last = &state->calls[state->call_count - 1];
            const shc_seat *seat = shc_index_seats_of(&inquiry->index, state);
            while (seat != NULL && seat->comm_id != last->comm) {
                seat = seat->next_of_rank;
            }
            part.roster = seat != NULL ? seat->roster : NULL;
            part.key = shc_hash_word(part.key, last->digest);
            part.sequence = last->signature.sequence;
            part.call = &last->signature;
            part.site = last->site;
        }
    }
    shc_inquiry_add(inquiry, part);
}

shc_part shc_part_of_waiter(const shc_seat *seat)
{
    const shc_stall *stall = &seat->entry->stall;
    uint64_t sequence = shc_seat_sequence(seat);
    const shc_call_entry *call = stall->call.signature.sequence == sequence ? &stall->call : NULL;
    for (size_t i = seat->state->call_count; call == NULL && i-- > 0;) {
        const shc_call_entry *made = &seat->state->calls[i];
        call = made->comm == seat->comm_id && made->signature.sequence == sequence ? made : NULL;
    }
    bool is_in_call = call != NULL && sequence != 0 && stall->activity[0] == '\0';
    return (shc_part){.role = SHC_ROLE_WAITING,
                      .roster = seat->roster,
                      .key = sequence != 0 ? sequence : shc_hash_text(0, stall->activity),
                      .rank = seat->rank,
                      .state = seat->state,
                      .seat = seat,
                      .sequence = sequence,
                      .call = is_in_call ? &call->signature : NULL,
                      .site = stall->site != 0 || call == NULL ? stall->site : call->site};
}

/* ---- Forming parties ---- */

static int by_position(const shc_part *a, const shc_part *b)
{
    SHC_ORDER_BY(a->role, b->role);
    SHC_ORDER_BY(a->is_culprit, b->is_culprit);
    SHC_ORDER_BY((uintptr_t)a->roster, (uintptr_t)b->roster);
    SHC_ORDER_BY(a->key, b->key);
    return 0;
}

static int by_rank(const void *left, const void *right)
{
    SHC_ORDER_BY(((const shc_part *)left)->rank, ((const shc_part *)right)->rank);
    return 0;
}

static int by_position_and_rank(const void *left, const void *right)
{
    int order = by_position(left, right);
    return order != 0 ? order : by_rank(left, right);
}

/* Parts that will be one party. */
typedef struct span {
    shc_part *first;
    size_t count;
    size_t cycle;
    size_t turn;
} span;

static int by_place_in_report(const void *left, const void *right)
{
    const span *a = left;
    const span *b = right;
    SHC_ORDER_BY(a->first->role, b->first->role);
    SHC_ORDER_BY(a->cycle - 1, b->cycle - 1); /* 0 wraps round, and comes last */
    SHC_ORDER_BY(a->turn, b->turn);
    SHC_ORDER_BY(b->count, a->count);
    SHC_ORDER_BY(shc_signature_is_last(a->first->call), shc_signature_is_last(b->first->call));
    SHC_ORDER_BY(a->first->rank, b->first->rank);
    SHC_ORDER_BY(a->first, b->first);
    return 0;
}

static size_t find_spans(shc_inquiry *inquiry, span *spans)
{
    size_t count = 0;
    for (size_t i = 0; i < inquiry->part_count; i++) {
        shc_part *part = &inquiry->parts[i];
        if (i == 0 || by_position(part - 1, part) != 0) {
            spans[count++].first = part;
        }
        span *last = &spans[count - 1];
        last->count++;
        if (part->cycle != 0 && (last->cycle == 0 || part->turn < last->turn)) {
            last->cycle = part->cycle;
            last->turn = part->turn;
        }
    }
    return count;
}

static int how_much_it_shows(const shc_part *part)
{
    return 4 * (part->call != NULL) + 2 * (part->site != 0) + (part->state != NULL);
}

static void form_party(shc_inquiry *inquiry, const span *parts, size_t place)
{
    shc_party *party = &inquiry->finding->parties[place];
    const shc_part *speaker = parts->first;
    for (shc_part *part = parts->first; part < parts->first + parts->count; part++) {
        part->party = place;
        speaker = how_much_it_shows(part) > how_much_it_shows(speaker) ? part : speaker;
        if (part == parts->first || part->rank != part[-1].rank) {
            shc_inquiry_check(inquiry, shc_ranks_add(&party->ranks, part->rank));
        }
        if (part->seat != NULL) {
            const shc_stall *stall = &part->seat->entry->stall;
            bool has_waiter = stall->waiting != SHC_WAITING_NOBODY;
            party->waited_ns =
                shc_max(party->waited_ns, has_waiter ? stall->waited_ns : stall->stalled_ns);
            party->is_overdue |= shc_seat_is_overdue(part->seat);
        }
    }
    party->speaker = speaker->state;
    party->is_culprit = speaker->is_culprit;
    party->role = speaker->role;
    party->comm = speaker->roster != NULL ? speaker->roster->facts : NULL;
    party->sequence = speaker->sequence;
    party->call = speaker->call;
    party->site = speaker->site;
    party->stall = speaker->seat != NULL ? &speaker->seat->entry->stall : NULL;
    party->cycle = parts->cycle;
}

void shc_inquiry_form_parties(shc_inquiry *inquiry)
{
    shc_finding *finding = inquiry->finding;
    shc_sort(inquiry->parts, inquiry->part_count, sizeof *inquiry->parts, by_position_and_rank);
    span *spans = calloc(inquiry->part_count + 1, sizeof *spans);
    size_t count = spans != NULL ? find_spans(inquiry, spans) : 0;
    finding->parties = spans != NULL ? calloc(count + 1, sizeof *finding->parties) : NULL;
    if (finding->parties == NULL) {
        shc_inquiry_check(inquiry, shc_fail(SHC_ERR_MEMORY, "out of memory for a report"));
        count = 0;
    }
    shc_sort(spans, count, sizeof *spans, by_place_in_report);
    finding->party_count = count;
    for (size_t place = 0; place < count; place++) {
        form_party(inquiry, &spans[place], place);
    }
    free(spans);
}

/* ---- Who waits for whom ---- */

/* The first part of that rank or a later one, once parts are sorted by rank. */
static const shc_part *first_part_of(const shc_inquiry *inquiry, int rank)
{
    size_t low = 0;
    for (size_t high = inquiry->part_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (inquiry->parts[middle].rank < rank) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return inquiry->parts + low;
}

/* Whether a rank holds up calls even if it has posted them. */
static bool is_obstacle(const shc_inquiry *inquiry, int rank)
{
    const shc_part *part = first_part_of(inquiry, rank);
    return part < inquiry->parts + inquiry->part_count && part->rank == rank && part->is_culprit &&
           part->role != SHC_ROLE_WAITING && part->role != SHC_ROLE_CUT_OFF &&
           part->role != SHC_ROLE_ABSENT && part->role != SHC_ROLE_FINISHED;
}

static void list_awaited(shc_inquiry *inquiry, shc_party *party, const shc_roster *roster)
{
    uint64_t needs = 0;
    for (size_t i = 0; i < party->ranks.count; i++) {
        const shc_seat *seat = shc_roster_seat(roster, party->ranks.items[i]);
        needs = shc_max(needs, seat->entry->stall.needs);
        if (seat->chain_end != NULL) {
            shc_inquiry_check(inquiry, shc_ranks_add(&party->awaited, seat->chain_end->rank));
        }
        for (size_t p = 0; p < seat->partner_count; p++) {
            shc_inquiry_check(
                inquiry,
                shc_ranks_add(&party->awaited, shc_index_partner(&inquiry->index, seat, p)->rank));
        }
    }
    for (const shc_seat *seat = roster->seats; seat < roster->seats + roster->count; seat++) {
        bool is_in_it =
            party->stall->want_count > 0 && party->stall->manner != SHC_WAITS_FOR_ALL_FLOWS
                ? seat->rank == party->stall->awaited
                : party->sequence == 0 || seat->entry->tally.ended < party->sequence;
        bool is_itself = party->ranks.count == 1 && party->ranks.items[0] == seat->rank;
        if (seat->reach < needs || (is_in_it && !is_itself && is_obstacle(inquiry, seat->rank))) {
            shc_inquiry_check(inquiry, shc_ranks_add(&party->awaited, seat->rank));
        }
    }
    for (size_t i = 0; i < roster->unseated.count; i++) {
        if (is_obstacle(inquiry, roster->unseated.items[i])) {
            shc_inquiry_check(inquiry, shc_ranks_add(&party->awaited, roster->unseated.items[i]));
        }
    }
    shc_ranks_sort(&party->awaited);
}

static void list_awaited_parties(shc_inquiry *inquiry, shc_party *party)
{
    const shc_part *end = inquiry->parts + inquiry->part_count;
    for (size_t i = 0; i < party->awaited.count; i++) {
        int rank = party->awaited.items[i];
        for (const shc_part *part = first_part_of(inquiry, rank); part < end && part->rank == rank;
             part++) {
            const shc_party *awaited = &inquiry->finding->parties[part->party];
            if (awaited != party) {
                party->waits_for_culprit |= awaited->is_culprit;
                shc_inquiry_check(inquiry, shc_ranks_add(&party->waits_for, (int)part->party));
            }
        }
    }
    shc_ranks_sort(&party->waits_for);
}

static int by_rank_and_role(const void *left, const void *right)
{
    int order = by_rank(left, right);
    return order != 0 ? order : by_position(left, right);
}

static const shc_roster *roster_of(const shc_inquiry *inquiry, size_t place)
{
    const shc_part *part = first_part_of(inquiry, inquiry->finding->parties[place].ranks.items[0]);
    while (part->party != place) {
        part++;
    }
    return part->roster;
}

void shc_inquiry_relate_parties(shc_inquiry *inquiry)
{
    shc_finding *finding = inquiry->finding;
    shc_sort(inquiry->parts, inquiry->part_count, sizeof *inquiry->parts, by_rank_and_role);
    for (size_t i = 0; i < inquiry->part_count; i++) {
        if (finding->parties[inquiry->parts[i].party].is_culprit) {
            shc_inquiry_check(inquiry, shc_ranks_add(&finding->culprits, inquiry->parts[i].rank));
        }
    }
    shc_ranks_sort(&finding->culprits);

    size_t work = 0;
    for (size_t place = 0; place < finding->party_count && inquiry->status == SHC_OK; place++) {
        shc_party *party = &finding->parties[place];
        if (party->role != SHC_ROLE_WAITING) {
            continue;
        }
        if (work > MOST_MEMBERS_LOOKED_AT) {
            finding->is_abridged = true;
            return;
        }
        const shc_roster *roster = roster_of(inquiry, place);
        list_awaited(inquiry, party, roster);
        list_awaited_parties(inquiry, party);
        work += roster->count + roster->unseated.count + party->waits_for.count;
    }
}
