/* Finds whom a wait for messages depends on. A rank is a partner only if it has certainly not done
 * its part: a message that may be on its way, or a receive that may take one, is reason enough to
 * think that the wait will end by itself. */
#include "base/error.h"
#include "diag/analysis/index.h"

/* Wildcard receives times members can be vast. Waits beyond these have no partners. */
enum {
    MOST_MEMBERS_LOOKED_AT = 1 << 22
};

typedef struct search {
    shc_index *index;
    size_t capacity;
    size_t looked_at;
    shc_status status;
} search;

/* NULL if it is not known. */
static const shc_flow *flow_between(const shc_seat *own, const shc_seat *peer)
{
    static const shc_flow none;
    const shc_flow *flow = shc_state_flow(own->state, peer->rank);
    return flow != NULL || own->state->head.lacks_flows ? flow : &none;
}

static uint32_t bins_that_differ(const uint16_t *a, const uint16_t *b)
{
    uint32_t bins = 0;
    for (int bin = 0; bin < SHC_FLOW_BINS; bin++) {
        bins |= (uint32_t)(a[bin] != b[bin]) << bin;
    }
    return bins;
}

static uint32_t bins_expected(const shc_flow *flow)
{
    static const uint16_t zeros[SHC_FLOW_BINS];
    return bins_that_differ(flow->expected, zeros);
}

static bool has_not_sent(const shc_seat *sender, const shc_seat *receiver, uint32_t bins)
{
    const shc_flow *out = flow_between(sender, receiver);
    const shc_flow *in = flow_between(receiver, sender);
    return out != NULL && in != NULL && (bins_that_differ(out->sent, in->received) & bins) == 0;
}

/* MPI may buffer a send that has no receive, but only after the data that is queued before it. The
 * counts cannot tell such data from a message that has arrived and whose receive has not been
 * waited for. So that wait is left alone until it is due, and even then proves nothing. */
static bool lacks_receive(shc_seat *sender, const shc_seat *receiver, uint32_t bins)
{
    const shc_flow *out = flow_between(sender, receiver);
    const shc_flow *in = flow_between(receiver, sender);
    if (out == NULL || in == NULL) {
        return false;
    }
    uint32_t unreceived = bins_that_differ(out->sent, in->received);
    uint32_t posted = bins_expected(in) | receiver->entry->tally.open_bins;
    if ((unreceived & ~posted & bins) == 0) {
        return false;
    }
    if ((unreceived & posted) == 0) {
        return true;
    }
    bool is_long = shc_seat_is_due(sender) || shc_seat_is_overdue(sender);
    sender->may_be_queued |= is_long;
    return is_long;
}

static void add_partner(search *in, shc_seat *waiter, shc_seat *partner)
{
    shc_index *index = in->index;
    size_t count = waiter->first_partner + waiter->partner_count;
    if (in->status == SHC_OK) {
        in->status = shc_reserve(&index->partners, &in->capacity, count + 1, sizeof(shc_seat *));
    }
    if (in->status == SHC_OK) {
        index->partners[count] = partner;
        waiter->partner_count++;
    }
}

/* Returns false if the wait may end by itself. */
static bool add_any_sender(search *in, shc_seat *waiter, uint32_t bins)
{
    shc_roster *roster = waiter->roster;
    in->looked_at += roster->count;
    if (roster->count < (size_t)roster->facts->size || in->looked_at > MOST_MEMBERS_LOOKED_AT) {
        return false;
    }
    for (shc_seat *member = roster->seats; member < roster->seats + roster->count; member++) {
        if (!has_not_sent(member, waiter, bins)) {
            return false;
        }
        if (member != waiter || roster->count == 1) {
            add_partner(in, waiter, member);
        }
    }
    return true;
}

static bool add_wanted(search *in, shc_seat *waiter, const shc_want *want)
{
    if (want->peer < 0) {
        return add_any_sender(in, waiter, want->bins);
    }
    shc_seat *peer = shc_roster_seat(waiter->roster, want->peer);
    if (peer == NULL || !(want->is_send ? lacks_receive(waiter, peer, want->bins)
                                        : has_not_sent(peer, waiter, want->bins))) {
        return false;
    }
    add_partner(in, waiter, peer);
    return true;
}

/* While any partner could still act, those that have finished are not to blame. */
static void drop_finished(const shc_index *index, shc_seat *waiter)
{
    size_t kept = 0;
    for (size_t i = 0; i < waiter->partner_count; i++) {
        shc_seat *partner = shc_index_partner(index, waiter, i);
        if (!shc_index_has_finished(index, partner->state)) {
            index->partners[waiter->first_partner + kept++] = partner;
        }
    }
    waiter->partner_count = kept > 0 ? kept : waiter->partner_count;
}

static void find_alternatives(search *in, shc_seat *waiter)
{
    const shc_stall *stall = &waiter->entry->stall;
    for (size_t i = 0; i < shc_min(stall->want_count, SHC_MOST_WANTS); i++) {
        if (!add_wanted(in, waiter, &stall->wants[i])) {
            waiter->partner_count = 0;
            return;
        }
    }
    drop_finished(in->index, waiter);
}

static void find_each(search *in, shc_seat *waiter)
{
    const shc_stall *stall = &waiter->entry->stall;
    for (size_t i = 0; i < shc_min(stall->want_count, SHC_MOST_WANTS); i++) {
        if (stall->wants[i].peer >= 0) {
            (void)add_wanted(in, waiter, &stall->wants[i]);
        }
    }
}

static void find_all(search *in, shc_seat *waiter)
{
    const shc_stall *stall = &waiter->entry->stall;
    if (stall->wants[0].peer >= 0) {
        for (size_t i = 0; i < shc_min(stall->want_count, SHC_MOST_WANTS); i++) {
            if (stall->wants[i].peer >= 0) {
                add_wanted(in, waiter, &stall->wants[i]);
            }
        }
        return;
    }
    uint32_t bins = stall->wants[0].bins;
    for (size_t i = 0; i < waiter->state->flow_count; i++) {
        const shc_flow *flow = &waiter->state->flows[i];
        shc_seat *peer = shc_roster_seat(waiter->roster, shc_flow_peer(flow));
        if (peer != NULL && (((bins_expected(flow) & bins) && has_not_sent(peer, waiter, bins)) ||
                             lacks_receive(waiter, peer, bins))) {
            add_partner(in, waiter, peer);
        }
    }
}

shc_status shc_index_find_partners(shc_index *index)
{
    search all = {.index = index};
    size_t count = 0;
    for (shc_seat *seat = index->seats; seat < index->seats + index->seat_count; seat++) {
        seat->first_partner = count;
        if (seat->has_stall && seat->entry->stall.manner == SHC_WAITS_FOR_ANY_WANT) {
            find_alternatives(&all, seat);
        } else if (seat->has_stall && seat->entry->stall.manner == SHC_WAITS_FOR_ALL_FLOWS) {
            find_all(&all, seat);
        } else if (seat->has_stall && seat->entry->stall.manner == SHC_WAITS_FOR_ALL_WANTS) {
            find_each(&all, seat);
        }
        for (size_t i = 0; i < seat->partner_count; i++) {
            shc_index_partner(index, seat, i)->is_partner = true;
        }
        count += seat->partner_count;
    }
    return all.status;
}
