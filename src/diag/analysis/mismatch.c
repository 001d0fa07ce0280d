/* Finds the first call about which ranks disagree. A digest stands for a call and all before it, so
 * any two ranks that have different digests for one sequence number prove a mismatch. */
#include <stdlib.h>

#include "base/error.h"
#include "diag/analysis/inquiry.h"

/* What is known of one rank at one sequence number. */
typedef struct point {
    const shc_roster *roster;
    int rank;
    uint64_t sequence;
    uint64_t digest;
    const shc_signature *call; /* or NULL */
    uint64_t site;
} point;

/* How the calls of one communicator are compared. */
typedef struct lens {
    const shc_roster *roster;
    bool ignores_types; /* and so pasts too. Only this way are ranks with packed data seen. */
} lens;

typedef void point_visitor(void *context, const point *point);

static void visit_call(const lens *through, point at, point_visitor *visit, void *context)
{
    at.sequence = at.call->sequence;
    at.digest = through->ignores_types ? shc_signature_untyped(at.call) : at.digest;
    if (at.sequence > 0) {
        visit(context, &at);
    }
    if (at.sequence > 1 && !through->ignores_types) {
        visit(context, &(point){at.roster, at.rank, at.sequence - 1, at.call->past, NULL, 0});
    }
}

static void visit_entry(const lens *through, const shc_seat *seat, const shc_call_entry *entry,
                        point_visitor *visit, void *context)
{
    visit_call(through,
               (point){seat->roster, seat->rank, 0, entry->digest, &entry->signature, entry->site},
               visit, context);
}

/* The flag is set before such a call is posted, but a reader may have copied it earlier still. */
static bool is_untyped(const shc_seat *seat)
{
    bool is = seat->entry->facts.flags & SHC_COMM_UNTYPED;
    for (size_t i = 0; !is && i < seat->state->call_count; i++) {
        const shc_call_entry *call = &seat->state->calls[i];
        is = call->comm == seat->comm_id && call->signature.sequence != 0 &&
             call->signature.dtype == SHC_ELEMENT_PACKED;
    }
    return is;
}

static void visit_seat(const lens *through, const shc_seat *seat, point_visitor *visit,
                       void *context)
{
    for (size_t i = 0; i < seat->state->call_count; i++) {
        if (seat->state->calls[i].comm == seat->comm_id) {
            visit_entry(through, seat, &seat->state->calls[i], visit, context);
        }
    }
    visit_entry(through, seat, &seat->entry->stall.call, visit, context);
    const shc_tally *tally = &seat->entry->tally;
    if (!through->ignores_types && tally->posted > 0 &&
        tally->check == shc_tally_check(tally->posted, tally->digest)) {
        visit(context, &(point){seat->roster, seat->rank, tally->posted, tally->digest, NULL, 0});
    }
}

/* All points of one rank come together, and then those that other ranks have seen. */
static void visit_points(const lens *through, point_visitor *visit, void *context)
{
    const shc_roster *roster = through->roster;
    const shc_seat *end = roster->seats + roster->count;
    for (const shc_seat *seat = roster->seats; seat < end; seat++) {
        if (through->ignores_types || !is_untyped(seat)) {
            visit_seat(through, seat, visit, context);
        }
    }
    for (const shc_seat *seat = roster->seats; seat < end; seat++) {
        const shc_stall *stall = &seat->entry->stall;
        if (stall->stranger_rank >= 0 && stall->stranger.sequence != 0) {
            uint64_t digest = shc_signature_digest(&stall->stranger);
            visit_call(through,
                       (point){roster, stall->stranger_rank, 0, digest, &stall->stranger, 0}, visit,
                       context);
        }
    }
}

/* ---- Where they differ ---- */

/* The points of one sequence number. Ranks outnumber these by far, so they go in a hash table. */
typedef struct column {
    uint64_t sequence; /* 0 in a free place */
    uint64_t digest;   /* of the first point */
    int first_rank;
    int last_rank;
    uint32_t ranks;
    bool differs;
} column;

typedef struct table {
    shc_inquiry *inquiry;
    column *columns;
    size_t count;
    size_t capacity; /* a power of two */
} table;

static column *place_of(const table *in, uint64_t sequence)
{
    size_t at = shc_hash_word(0, sequence) & (in->capacity - 1);
    while (in->columns[at].sequence != 0 && in->columns[at].sequence != sequence) {
        at = (at + 1) & (in->capacity - 1);
    }
    return &in->columns[at];
}

static shc_status grow(table *old)
{
    table grown = *old;
    grown.capacity = shc_max(2 * old->capacity, 64);
    grown.columns = calloc(grown.capacity, sizeof *grown.columns);
    if (grown.columns == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory to compare %zu calls", old->count);
    }
    for (size_t i = 0; i < old->capacity; i++) {
        if (old->columns[i].sequence != 0) {
            *place_of(&grown, old->columns[i].sequence) = old->columns[i];
        }
    }
    free(old->columns);
    *old = grown;
    return SHC_OK;
}

static void enter_point(void *context, const point *at)
{
    table *into = context;
    shc_status status = 2 * into->count >= into->capacity ? grow(into) : SHC_OK;
    if (status != SHC_OK) {
        shc_inquiry_check(into->inquiry, status);
        return;
    }
    column *found = place_of(into, at->sequence);
    if (found->sequence == 0) {
        *found = (column){at->sequence, at->digest, at->rank, at->rank, 1, false};
        into->count++;
    }
    found->differs |= at->digest != found->digest && at->rank != found->first_rank;
    found->ranks += at->rank != found->last_rank;
    found->last_rank = at->rank;
}

/* Sequence numbers at which ranks differ, or 0. */
typedef struct parting {
    uint64_t lowest;
    uint64_t best_known;
} parting;

static parting find_parting(shc_inquiry *inquiry, const lens *through)
{
    table all = {.inquiry = inquiry};
    visit_points(through, enter_point, &all);
    parting found = {0};
    uint32_t most_ranks = 0;
    for (size_t i = 0; i < all.capacity; i++) {
        const column *at = &all.columns[i];
        if (!at->differs) {
            continue;
        }
        found.lowest = found.lowest == 0 ? at->sequence : shc_min(found.lowest, at->sequence);
        if (at->ranks > most_ranks ||
            (at->ranks == most_ranks && at->sequence < found.best_known)) {
            most_ranks = at->ranks;
            found.best_known = at->sequence;
        }
    }
    free(all.columns);
    return found;
}

/* ---- The sides ---- */

typedef struct sides {
    shc_inquiry *inquiry;
    uint64_t sequence;
} sides;

static void add_side(void *context, const point *at)
{
    const sides *wanted = context;
    if (at->sequence == wanted->sequence) {
        shc_inquiry_add(wanted->inquiry,
                        (shc_part){.role = SHC_ROLE_CALLED,
                                   .roster = at->roster,
                                   .key = at->digest,
                                   .rank = at->rank,
                                   .state = shc_inquiry_known(wanted->inquiry, at->rank),
                                   .sequence = at->sequence,
                                   .call = at->call,
                                   .site = at->site});
    }
}

static int by_rank_and_detail(const void *left, const void *right)
{
    const shc_part *a = left;
    const shc_part *b = right;
    SHC_ORDER_BY(a->rank, b->rank);
    SHC_ORDER_BY(a->call == NULL, b->call == NULL);
    SHC_ORDER_BY(a->site == 0, b->site == 0);
    SHC_ORDER_BY(a->key, b->key);
    return 0;
}

/* Makes the inquiry's parts those ranks that have a point at `sequence`, each once, by rank. */
static void take_sides(shc_inquiry *inquiry, const lens *through, uint64_t sequence)
{
    inquiry->part_count = 0;
    visit_points(through, add_side, &(sides){inquiry, sequence});
    shc_sort(inquiry->parts, inquiry->part_count, sizeof *inquiry->parts, by_rank_and_detail);
    size_t kept = 0;
    for (size_t i = 0; i < inquiry->part_count; i++) {
        if (kept == 0 || inquiry->parts[i].rank != inquiry->parts[kept - 1].rank) {
            inquiry->parts[kept++] = inquiry->parts[i];
        }
    }
    inquiry->part_count = kept;
}

/* With `exactly`, by calls that are both known, and have the same past. */
static bool sides_differ(const shc_inquiry *inquiry, bool exactly)
{
    const shc_part *first = NULL;
    for (size_t i = 0; i < inquiry->part_count; i++) {
        const shc_part *part = &inquiry->parts[i];
        if (exactly && part->call == NULL) {
            continue;
        }
        first = first != NULL ? first : part;
        if (part->key != first->key && (!exactly || part->call->past == first->call->past)) {
            return true;
        }
    }
    return false;
}

static int by_rank(const void *rank, const void *part)
{
    SHC_ORDER_BY(*(const int *)rank, ((const shc_part *)part)->rank);
    return 0;
}

static shc_role role_without_a_side(const shc_inquiry *inquiry, const shc_seat *seat, int rank,
                                    uint64_t sequence)
{
    if (seat == NULL) { /* it may still be in the creation */
        const shc_state *state = shc_inquiry_known(inquiry, rank);
        bool is_new =
            sequence == 1 && state != NULL && state->head.presence.life == SHC_LIFE_IN_JOB;
        return is_new ? SHC_ROLE_ABSENT : SHC_ROLE_UNKNOWN;
    }
    if (seat->entry->tally.posted >= sequence) {
        return SHC_ROLE_AHEAD;
    }
    if (shc_inquiry_has_ended(inquiry, seat->rank)) {
        bool has_exited = seat->state->head.presence.life == SHC_LIFE_EXITED;
        return has_exited ? SHC_ROLE_EXITED : SHC_ROLE_KILLED;
    }
    if (shc_index_has_finished(&inquiry->index, seat->state)) {
        return SHC_ROLE_FINISHED;
    }
    return seat->state->head.process == SHC_PROCESS_STOPPED ? SHC_ROLE_STOPPED : SHC_ROLE_ABSENT;
}

static void add_other_members(shc_inquiry *inquiry, const shc_roster *roster, uint64_t sequence)
{
    size_t sided = inquiry->part_count;
    for (size_t i = 0; i < roster->count + roster->unseated.count; i++) {
        const shc_seat *seat = i < roster->count ? &roster->seats[i] : NULL;
        int rank = seat != NULL ? seat->rank : roster->unseated.items[i - roster->count];
        if (bsearch(&rank, inquiry->parts, sided, sizeof *inquiry->parts, by_rank) == NULL) {
            shc_inquiry_add(inquiry,
                            (shc_part){.role = role_without_a_side(inquiry, seat, rank, sequence),
                                       .rank = rank,
                                       .state = seat != NULL ? seat->state : NULL});
        }
    }
}

static uint64_t longest_stall_ns(const shc_roster *roster)
{
    uint64_t longest_ns = 0;
    for (size_t i = 0; i < roster->count; i++) {
        longest_ns = shc_max(longest_ns, roster->seats[i].entry->stall.stalled_ns);
    }
    return longest_ns;
}

static parting compare(shc_inquiry *inquiry, lens *through)
{
    for (size_t i = 0; !through->ignores_types && i < through->roster->count; i++) {
        through->ignores_types = is_untyped(&through->roster->seats[i]);
    }
    parting found = find_parting(inquiry, through);
    if (found.lowest == 0 && through->ignores_types) {
        through->ignores_types = false;
        found = find_parting(inquiry, through);
    }
    return found;
}

void shc_find_mismatch(shc_inquiry *inquiry)
{
    /* Of several, the one that stalled first is the most likely to have caused the others. */
    lens through = {0};
    uint64_t stalled_ns = 0;
    parting where = {0};
    for (size_t i = 0; i < inquiry->index.roster_count; i++) {
        lens next = {.roster = &inquiry->index.rosters[i]};
        parting found = compare(inquiry, &next);
        if (found.lowest != 0 &&
            (through.roster == NULL || longest_stall_ns(next.roster) > stalled_ns)) {
            through = next;
            stalled_ns = longest_stall_ns(next.roster);
            where = found;
        }
    }
    const shc_roster *roster = through.roster;
    if (roster == NULL) {
        return;
    }
    take_sides(inquiry, &through, where.lowest);
    bool is_exact = through.ignores_types || sides_differ(inquiry, true);
    if (!is_exact) {
        take_sides(inquiry, &through, where.best_known);
    }
    if (!sides_differ(inquiry, false)) { /* a rank has only contradicted itself */
        inquiry->part_count = 0;
        return;
    }
    add_other_members(inquiry, roster, is_exact ? where.lowest : where.best_known);
    inquiry->finding->verdict = SHC_VERDICT_MISMATCH;
    inquiry->finding->parted_at = where.lowest;
    inquiry->finding->is_exact = is_exact;
}

/* The sides come first among the parties, the largest first. In a tie, one that has quit loses. */
void shc_blame_smaller_sides(shc_finding *finding)
{
    size_t largest = finding->parties[0].ranks.count;
    size_t second = finding->parties[1].ranks.count;
    size_t to_come = 0;
    /* NCCL's ranks put a communicator in their records only once they have heard who is in it. */
    const shc_comm_facts *comm = finding->parties[0].comm;
    bool joins_late = comm != NULL && (comm->flags & SHC_COMM_OF_NCCL);
    finding->needs_history = !finding->is_exact;
    for (size_t i = 0; i < finding->party_count; i++) {
        shc_party *party = &finding->parties[i];
        bool is_side = party->role == SHC_ROLE_CALLED;
        party->is_culprit =
            is_side &&
            (i > 0 || (largest == second &&
                       !(finding->is_exact && shc_signature_is_last(finding->parties[1].call))));
        bool may_come =
            party->role == SHC_ROLE_ABSENT || (joins_late && party->role == SHC_ROLE_UNKNOWN);
        to_come += may_come ? party->ranks.count : 0;
        finding->needs_history |= party->role == SHC_ROLE_AHEAD || (is_side && party->call == NULL);
    }
    finding->is_complete = to_come == 0;
    finding->is_decided = to_come == 0 || largest > second + to_come;
}
