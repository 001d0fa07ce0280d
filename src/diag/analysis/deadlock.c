/* Finds ranks that nobody can release, in a graph with three kinds of node:
 *
 *   a rank     is held while all its stalls are;
 *   a stall    is held while any rank that it needs is, or while all are if any one would do;
 *   a prefix   stands for one member of a communicator and all that have come less far. Whom a
 *              stall needs is always such a set, so one edge does for thousands. */
#include <stdlib.h>

#include "base/error.h"
#include "diag/analysis/graph.h"
#include "diag/analysis/inquiry.h"

typedef struct waits {
    shc_inquiry *inquiry;
    const shc_index *index;
    bool is_proof; /* it has only the edges that are certain */
    shc_graph graph;
} waits;

static size_t rank_node(const waits *in, const shc_state *state)
{
    return (size_t)(state - in->index->survey->states);
}

static size_t stall_node(const waits *in, const shc_seat *seat)
{
    return in->index->survey->count + 2 * (size_t)(seat - in->index->seats);
}

static size_t prefix_node(const waits *in, const shc_seat *seat)
{
    return stall_node(in, seat) + 1;
}

static int by_reach(const void *left, const void *right)
{
    const shc_seat *a = *(const shc_seat *const *)left;
    const shc_seat *b = *(const shc_seat *const *)right;
    SHC_ORDER_BY(a->reach, b->reach);
    SHC_ORDER_BY(b->rank, a->rank);
    return 0;
}

static size_t count_behind(const shc_seat **sorted, size_t count, uint64_t needs)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (sorted[middle]->reach < needs) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Even if the peer has finished with MPI, another thread may yet enqueue what a stream waits for,
 * cancel a receive, or send the message itself. */
static bool is_mere_guess(const shc_seat *seat)
{
    const shc_comm_entry *entry = seat->entry;
    return seat->may_be_queued || ((entry->facts.flags & SHC_COMM_THREADED) &&
                                   ((entry->facts.flags & SHC_COMM_OF_NCCL) ||
                                    entry->stall.manner >= SHC_WAITS_FOR_ANY_WANT));
}

/* In NCCL only a split, which has no data, holds up its caller. */
static bool is_on_stream(const shc_seat *seat)
{
    return (seat->entry->facts.flags & SHC_COMM_OF_NCCL) &&
           seat->entry->stall.call.signature.kind != SHC_FOREIGN_BARE;
}

/* Whether some member is held up only on a stream, so that its thread may yet make any call. */
static bool has_free_caller(const shc_index *index, const shc_roster *roster)
{
    for (size_t i = 0; i < roster->count; i++) {
        bool waits_on[2] = {false, false}; /* a thread, a stream */
        for (const shc_seat *seat = shc_index_seats_of(index, roster->seats[i].state); seat != NULL;
             seat = seat->next_of_rank) {
            waits_on[is_on_stream(seat)] |= shc_seat_waits(seat, SHC_WAITING_BLOCKED);
        }
        if (waits_on[1] && !waits_on[0]) {
            return true;
        }
    }
    return false;
}

/* `last` is the member that has come furthest of those that have not posted its call, or NULL. */
static void add_stall(waits *to, const shc_seat *seat, const shc_seat *last, bool may_be_called)
{
    size_t stall = stall_node(to, seat);
    shc_graph_add_edge(&to->graph, rank_node(to, seat->state), stall);
    if (shc_seat_waits_for_itself(seat)) { /* whom it then needs will show when it has moved */
        return;
    }
    if (to->is_proof && (is_mere_guess(seat) || (may_be_called && !is_on_stream(seat)))) {
        return;
    }
    if (to->is_proof && shc_seat_is_unsure(seat)) {
        const shc_seat *awaited = shc_roster_seat(seat->roster, seat->entry->stall.awaited);
        if (awaited != NULL && awaited->reach < seat->entry->stall.needs) {
            shc_graph_add_edge(&to->graph, stall, rank_node(to, awaited->state));
        }
    } else if (last != NULL) {
        shc_graph_add_edge(&to->graph, stall, prefix_node(to, last));
    } else if (seat->chain_end != NULL) {
        shc_graph_add_edge(&to->graph, stall, rank_node(to, seat->chain_end->state));
    }
    for (size_t i = 0; i < seat->partner_count; i++) {
        shc_graph_add_edge(&to->graph, stall,
                           rank_node(to, shc_index_partner(to->index, seat, i)->state));
    }
    if (seat->entry->stall.manner == SHC_WAITS_FOR_ANY_WANT) {
        to->graph.nodes[stall].rule = SHC_HELD_BY_ALL;
    }
}

static void add_roster(waits *to, const shc_roster *roster, shc_waiting least,
                       const shc_seat **sorted)
{
    for (size_t i = 0; i < roster->count; i++) {
        sorted[i] = &roster->seats[i];
    }
    shc_sort(sorted, roster->count, sizeof *sorted, by_reach);
    bool may_be_called = to->is_proof && has_free_caller(to->index, roster);
    for (size_t i = 0; i < roster->count; i++) {
        const shc_seat *seat = sorted[i];
        if (i > 0) {
            shc_graph_add_edge(&to->graph, prefix_node(to, seat), prefix_node(to, sorted[i - 1]));
        }
        shc_graph_add_edge(&to->graph, prefix_node(to, seat), rank_node(to, seat->state));
        if (shc_seat_waits(seat, least)) {
            size_t behind = count_behind(sorted, roster->count, seat->entry->stall.needs);
            add_stall(to, seat, behind > 0 ? sorted[behind - 1] : NULL, may_be_called);
        }
    }
}

/* The graph must be freed even if this fails. */
static bool build(waits *all, shc_inquiry *inquiry, shc_waiting least, bool is_proof)
{
    const shc_index *index = &inquiry->index;
    *all = (waits){.inquiry = inquiry, .index = index, .is_proof = is_proof};
    size_t edges = 0;
    for (size_t i = 0; i < index->seat_count; i++) {
        edges += 4 + index->seats[i].partner_count;
    }
    const shc_seat **sorted = NULL;
    size_t capacity = 0;
    shc_inquiry_check(inquiry, shc_reserve(&sorted, &capacity, index->seat_count, sizeof *sorted));
    shc_inquiry_check(
        inquiry,
        shc_graph_create(&all->graph, index->survey->count + 2 * index->seat_count, edges));
    for (size_t i = 0; inquiry->status == SHC_OK && i < index->roster_count; i++) {
        if (index->rosters[i].has_stall) {
            add_roster(all, &index->rosters[i], least, sorted);
        }
    }
    free(sorted);
    return inquiry->status == SHC_OK;
}

static bool is_threaded(const shc_index *index, const shc_state *state)
{
    const shc_seat *seat = shc_index_seats_of(index, state);
    while (seat != NULL &&
           (seat->entry->facts.flags & (SHC_COMM_THREADED | SHC_COMM_FREED)) != SHC_COMM_THREADED) {
        seat = seat->next_of_rank;
    }
    return seat != NULL;
}

static void settle(waits *all)
{
    const shc_survey *survey = all->index->survey;
    for (size_t i = 0; i < survey->count; i++) {
        const shc_state *state = &survey->states[i];
        shc_hold *rule = &all->graph.nodes[rank_node(all, state)].rule;
        if (shc_index_has_finished(all->index, state)) {
            *rule = SHC_HELD_ALWAYS;
        } else {
            bool is_free = all->is_proof && is_threaded(all->index, state);
            *rule = is_free ? SHC_HELD_NEVER : SHC_HELD_BY_ALL;
        }
    }
    shc_graph_settle(&all->graph);
}

static const shc_node *stall_of(const waits *all, const shc_seat *seat)
{
    return &all->graph.nodes[stall_node(all, seat)];
}

static bool any_is_stuck(const waits *all, bool and_overdue)
{
    for (size_t i = 0; i < all->index->seat_count; i++) {
        const shc_seat *seat = &all->index->seats[i];
        if (stall_of(all, seat)->is_held && (!and_overdue || shc_seat_is_overdue(seat))) {
            return true;
        }
    }
    return false;
}

static uint64_t hash_seat(uint64_t hash, const shc_seat *seat)
{
    hash = shc_hash_word(hash, seat->comm_id);
    hash = shc_hash_word(hash, (uint64_t)seat->rank);
    return shc_hash_word(hash, seat->reach);
}

static uint64_t hash_stall(uint64_t hash, const shc_seat *seat)
{
    hash = shc_hash_word(hash_seat(hash, seat), seat->entry->stall.epoch);
    return shc_hash_word(hash, seat->chain_hash);
}

static uint64_t hash_knots(const waits *all)
{
    const shc_node *nodes = all->graph.nodes;
    uint64_t hash = 0;
    for (size_t i = 0; i < all->index->seat_count; i++) {
        const shc_seat *seat = &all->index->seats[i];
        if (stall_of(all, seat)->knot != 0) {
            hash = hash_stall(hash, seat);
        }
        if (nodes[prefix_node(all, seat)].knot != 0 &&
            nodes[rank_node(all, seat->state)].knot != 0) {
            hash = hash_seat(hash, seat);
        }
    }
    return hash;
}

/* A waiter that is stuck, and needs that member. NULL if there is none. */
static const shc_seat *find_waiter_for(const waits *all, const shc_seat *member)
{
    const shc_roster *roster = member->roster;
    for (const shc_seat *waiter = roster->seats; waiter < roster->seats + roster->count; waiter++) {
        if (stall_of(all, waiter)->is_held && shc_seat_needs(all->index, waiter, member)) {
            return waiter;
        }
    }
    return NULL;
}

/* Returns whether there are any. One waiter is then proof enough: others may still be arriving. */
static bool blame_finished_ranks(const waits *all, uint64_t *proof)
{
    const shc_index *index = all->index;
    for (size_t i = 0; i < index->roster_count; i++) {
        shc_roster_mark_needed(index, &index->rosters[i], SHC_WAITING_BLOCKED);
    }
    bool found = false;
    for (const shc_seat *seat = index->seats; seat < index->seats + index->seat_count; seat++) {
        if (!seat->is_needed || !shc_index_has_finished(index, seat->state)) {
            continue;
        }
        const shc_seat *waiter = found ? NULL : find_waiter_for(all, seat);
        if (waiter != NULL) {
            *proof = hash_stall(hash_seat(0, seat), waiter);
            found = true;
        }
        if (found) {
            shc_inquiry_add_rank(all->inquiry, seat->rank, SHC_ROLE_FINISHED, true);
        }
    }
    return found;
}

static shc_part part_in_graph(const waits *all, const shc_seat *seat)
{
    shc_part part = shc_part_of_waiter(seat);
    part.cycle = stall_of(all, seat)->knot;
    part.turn = stall_of(all, seat)->turn;
    return part;
}

static shc_verdict judge(waits *all, shc_inquiry *inquiry)
{
    if (!build(all, inquiry, SHC_WAITING_BLOCKED, true)) {
        return SHC_VERDICT_NONE;
    }
    settle(all);
    if (any_is_stuck(all, false)) {
        return SHC_VERDICT_DEADLOCK;
    }
    shc_graph_free(&all->graph);
    if (!build(all, inquiry, SHC_WAITING_BLOCKED, false)) {
        return SHC_VERDICT_NONE;
    }
    /* A mere suspicion must not hide the cause of a timeout elsewhere. */
    settle(all);
    return any_is_stuck(all, inquiry->finding->is_overdue) ? SHC_VERDICT_SUSPECTED_DEADLOCK
                                                           : SHC_VERDICT_NONE;
}

void shc_find_deadlock(shc_inquiry *inquiry)
{
    waits all;
    shc_finding *finding = inquiry->finding;
    finding->verdict = judge(&all, inquiry);
    if (finding->verdict != SHC_VERDICT_NONE) {
        if (!blame_finished_ranks(&all, &finding->proof)) {
            finding->proof = hash_knots(&all);
        }
        for (size_t i = 0; i < all.index->seat_count; i++) {
            if (stall_of(&all, &all.index->seats[i])->is_held) {
                shc_inquiry_add(inquiry, part_in_graph(&all, &all.index->seats[i]));
            }
        }
    }
    shc_graph_free(&all.graph);
}

/* The parties of a cycle lie together, and come first unless a finished rank is to blame. */
void shc_blame_smallest_in_cycles(shc_finding *finding)
{
    shc_party *end = finding->parties + finding->party_count;
    for (shc_party *first = finding->parties; first < end && first->cycle != 0;) {
        size_t smallest = SIZE_MAX;
        shc_party *next = first;
        for (; next < end && next->cycle == first->cycle; next++) {
            smallest = shc_min(smallest, next->ranks.count);
        }
        for (; first < next; first++) {
            first->is_culprit = first->ranks.count == smallest;
        }
    }
}

static bool polls_in_cycle(const waits *all, const shc_seat *seat)
{
    return seat->roster->is_suspect && stall_of(all, seat)->knot != 0 &&
           seat->entry->stall.waiting == SHC_WAITING_POLLED;
}

bool shc_blame_polling_cycle(shc_inquiry *inquiry)
{
    waits all;
    bool found = false;
    if (build(&all, inquiry, SHC_WAITING_POLLED, false)) {
        settle(&all);
        for (size_t i = 0; i < all.index->seat_count; i++) {
            found |= polls_in_cycle(&all, &all.index->seats[i]);
        }
    }
    for (size_t i = 0; found && i < all.index->seat_count; i++) {
        const shc_seat *seat = &all.index->seats[i];
        if (seat->roster->is_suspect && shc_seat_waits(seat, SHC_WAITING_POLLED)) {
            shc_part part = part_in_graph(&all, seat);
            part.is_culprit = polls_in_cycle(&all, seat);
            shc_inquiry_add(inquiry, part);
        }
    }
    shc_graph_free(&all.graph);
    return found;
}
