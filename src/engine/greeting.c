/* Greets, waits, and says who did not answer. */
#include "engine/greeting.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/open.h"

#define SHORTEST_NAP_NS (50 * SHC_MICROSECOND)
#define LONGEST_NAP_NS (2 * SHC_MILLISECOND)

enum {
    MOST_GREETED = 4,
    /* A rank that was only stopped has to run again to end the first, and so answers in the next.
     */
    TRIES = 2
};

typedef struct partner {
    int rank;
    shc_transfer send;
    shc_transfer receive;
} partner;

typedef struct greeting {
    shc_comm *comm;
    partner *partners;
    size_t count;
    size_t capacity;
} greeting;

/* The ranks of a host take the following hosts in turn. Returns -1 past the last. */
static int greeted_by(const shc_placement *placement, int rank, int nth)
{
    const shc_seat *seat = &placement->seats[rank];
    int others = placement->host_count - 1;
    int turn = seat->local + nth * placement->hosts[seat->host].size;
    if (nth == MOST_GREETED || (nth > 0 && turn >= others)) {
        return -1;
    }
    int host = (seat->host + 1 + turn % others) % placement->host_count;
    return shc_placement_proxy(placement, host, rank);
}

/* Proxies share a rail, but a ring crosses rails, and some networks keep those apart. Returns a
 * rank of the next host on another rail, or -1. */
static int greeted_across_rails(const shc_placement *placement, int rank)
{
    const shc_seat *seat = &placement->seats[rank];
    const shc_host *next = &placement->hosts[(seat->host + 1) % placement->host_count];
    for (int i = 1; i <= next->size && next->rails > 1; i++) {
        int other = next->ranks[(seat->local + i) % next->size];
        if (placement->seats[other].rail != seat->rail) {
            return other;
        }
    }
    return -1;
}

static bool greets(const shc_placement *placement, int greeter, int other)
{
    int greeted = 0;
    for (int nth = 0; greeted >= 0 && (nth == 0 || greeted != other); nth++) {
        greeted = greeted_by(placement, greeter, nth);
    }
    return greeted == other || greeted_across_rails(placement, greeter) == other;
}

static shc_status start(greeting *g)
{
    shc_comm *comm = g->comm;
    for (int rank = 0; rank < comm->ranks; rank++) {
        if (greets(comm->placement, comm->rank, rank) ||
            greets(comm->placement, rank, comm->rank)) {
            SHC_TRY(shc_reserve(&g->partners, &g->capacity, g->count + 1, sizeof(partner)));
            g->partners[g->count++] = (partner){.rank = rank};
        }
    }
    for (partner *p = g->partners; p < g->partners + g->count; p++) {
        SHC_TRY(shc_comm_receive(comm, p->rank, SHC_TAG_GREETING, NULL, NULL, 0, &p->receive));
        SHC_TRY(shc_comm_send(comm, p->rank, SHC_TAG_GREETING, NULL, NULL, 0, &p->send));
    }
    return SHC_OK;
}

static bool is_broken(const partner *p)
{
    return p->send.state == SHC_TRANSFER_BROKEN || p->receive.state == SHC_TRANSFER_BROKEN;
}

static bool is_met(const partner *p)
{
    return p->send.state == SHC_TRANSFER_DONE && p->receive.state == SHC_TRANSFER_DONE;
}

/* Polls, and puts on the card who is missing. Returns whether there is more to wait for. */
static bool look(const greeting *g, shc_card *card)
{
    shc_comm *comm = g->comm;
    shc_engine_enter(comm->engine);
    comm->network->ops->progress(comm->network);
    if (comm->brought != NULL && comm->brought != comm->network) {
        comm->brought->ops->progress(comm->brought); /* others may be in its last all-gather */
    }
    bool is_pending = false;
    card->unreached = -1;
    for (size_t i = g->count; i-- > 0;) {
        const partner *p = &g->partners[i];
        if (!is_met(p)) {
            is_pending |= !is_broken(p);
            card->unreached = p->rank;
            const char *cause = p->send.state == SHC_TRANSFER_BROKEN ? p->send.cause : NULL;
            shc_copy_text(card->network_error, sizeof card->network_error, cause ? cause : "");
        }
    }
    const shc_network_ops *ops = comm->network->ops;
    if (card->unreached < 0 && g->count > 0 && ops->bytes_per_s != NULL) {
        card->link_bytes_per_s =
            ops->bytes_per_s(comm->network, comm->addresses[g->partners[0].rank].peer);
    }
    shc_engine_leave(comm->engine);
    return is_pending;
}

static shc_status await_answers(const greeting *g, shc_card *card)
{
    const shc_engine *engine = g->comm->engine;
    uint64_t timeout_ns = g->comm->settings.connect_timeout_ns;
    uint64_t start_ns = shc_now_ns();
    /* It looks once more after the deadline, in case this rank was the one that was stopped. */
    for (uint64_t waited_ns = 0;
         look(g, card) && (timeout_ns == 0 || waited_ns < timeout_ns / TRIES);
         waited_ns = shc_now_ns() - start_ns) {
        struct timespec nap =
            shc_timespec(shc_min(SHORTEST_NAP_NS + waited_ns / 8, LONGEST_NAP_NS));
        nanosleep(&nap, NULL);
        SHC_TRY(shc_engine_poll(engine->job_id, engine->job_rank));
    }
    return SHC_OK;
}

/* Such as "rank 3 (node1 at 198.18.0.2, on mlx5_0:1)". */
static void describe_end(const shc_opener *o, const shc_card *card, char *text, size_t capacity)
{
    char address[INET6_ADDRSTRLEN];
    shc_contact_address(&card->contact, address, sizeof address);
    bool has_devices =
        o->comm->network->transport == SHC_TRANSPORT_UCX && card->ucx.devices[0] != '\0';
    snprintf(text, capacity, "rank %d (%s%s%s%s%s)", card->job_rank, card->location.host_name,
             address[0] != '\0' ? " at " : "", address, has_devices ? ", on " : "",
             has_devices ? card->ucx.devices : "");
}

static shc_status find_obstacle(const shc_opener *o)
{
    const shc_card *first = NULL;
    int failures = 0;
    for (const shc_card *card = o->cards; card < o->cards + o->comm->ranks; card++) {
        if (card->unreached >= 0 && card->unreached < o->comm->ranks) {
            first = first != NULL ? first : card;
            failures++;
        }
    }
    if (first == NULL) {
        return SHC_OK;
    }
    char from[256];
    char to[256];
    char silence[64];
    describe_end(o, first, from, sizeof from);
    describe_end(o, &o->cards[first->unreached], to, sizeof to);
    snprintf(silence, sizeof silence, "no answer in %g s (SHC_CONNECT_TIMEOUT)",
             shc_seconds(o->comm->settings.connect_timeout_ns));
    bool is_ucx = o->comm->network->transport == SHC_TRANSPORT_UCX;
    return shc_fail(
        SHC_ERR_PEER,
        "network: %s cannot reach %s over %s: %s. %d of %d ranks miss a peer. Check the "
        "links and firewalls between these hosts, and %s.",
        from, to, is_ucx ? "UCX" : "MPI",
        first->network_error[0] != '\0' ? first->network_error : silence, failures, o->comm->ranks,
        is_ucx ? "UCX_NET_DEVICES" : "which interfaces MPI uses");
}

static shc_status try_to_meet(shc_opener *o, greeting *g, shc_status status, shc_status *obstacle)
{
    shc_engine_enter(g->comm->engine);
    status = status == SHC_OK ? start(g) : status;
    shc_engine_leave(g->comm->engine);
    *obstacle = SHC_ERR_PEER;
    for (int i = 0; i < TRIES && *obstacle != SHC_OK; i++) {
        SHC_TRY(shc_opener_gather_cards(o, status == SHC_OK ? await_answers(g, &o->own) : status));
        *obstacle = find_obstacle(o);
    }
    return SHC_OK;
}

shc_status shc_greet_hosts(shc_opener *o, shc_status status, shc_status *obstacle)
{
    greeting g = {.comm = o->comm};
    status = try_to_meet(o, &g, status, obstacle);
    shc_engine_enter(g.comm->engine);
    for (size_t i = 0; i < g.count; i++) {
        (void)shc_comm_abandon(g.comm, &g.partners[i].send); /* they have no data to keep */
        (void)shc_comm_abandon(g.comm, &g.partners[i].receive);
    }
    g.comm->network->has_strays |= status != SHC_OK || *obstacle != SHC_OK;
    shc_engine_leave(g.comm->engine);
    free(g.partners);
    return status;
}
