/* A send waits in its receiver's inbox until the receiver's progress copies it, straight from the
 * sender's buffer. Each inbox has its own lock, so that TSan sees little ordering that a real
 * network would not give. */
#include "support/fabric.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "support/numbers.h"
#include "support/ranks.h"

enum {
    MOST_TRANSFERS = 2048,
    MOST_TAG = 32767 /* the least that MPI promises */
};

typedef struct parcel {
    shc_transfer *transfer;
    shc_transfer request; /* as it was started, and for a receive as it will end */
    bool is_send;
    int sender;
    int channel;
    unsigned travel_polls; /* by the receiver, until a send can match */
    unsigned report_polls; /* by the owner, from the copy until the transfer ends */
    atomic_bool copied;    /* set under the inbox's lock; pairs with the owner's load in report() */
    TAILQ_ENTRY(parcel) in_port;
    TAILQ_ENTRY(parcel) in_inbox;
} parcel;

typedef TAILQ_HEAD(parcel_list, parcel) parcel_list;

typedef struct station {
    pthread_mutex_t lock;
    parcel_list inbox;
    int connections[STRANDS];
    atomic_int open_ports;       /* relaxed: only counted */
    _Atomic uint64_t sent_bytes; /* relaxed: only counted */
} station;

struct test_fabric {
    int ranks;
    bool takes_gpu_memory;
    station stations[MOST_RANKS];
};

typedef struct port {
    shc_network network;
    test_fabric *fabric;
    int rank;
    int channel;
    uint64_t random;
    atomic_bool busy; /* relaxed, so that it detects overlapping calls without ordering them */
    parcel_list active;
    parcel_list spare;
    parcel parcels[MOST_TRANSFERS];
} port;

static _Thread_local bool is_rank_thread;

static port *enter(shc_network *network)
{
    port *self = (port *)network;
    expect(network->any_thread || is_rank_thread, "a background thread used a funneled network");
    expect(!atomic_exchange_explicit(&self->busy, true, memory_order_relaxed),
           "two calls on one network overlap");
    return self;
}

static void leave(port *self)
{
    atomic_store_explicit(&self->busy, false, memory_order_relaxed);
}

static unsigned draw_polls(port *self)
{
    bool straggles = number_draw(&self->random, 32) == 0;
    return (unsigned)number_draw(&self->random, straggles ? 16 : 3);
}

static parcel *admit(port *self, shc_transfer *transfer, bool is_send)
{
    int least_peer = is_send ? 0 : SHC_ANY_PEER;
    expect(transfer->peer >= least_peer && transfer->peer < self->fabric->ranks,
           "a transfer has peer %d", transfer->peer);
    expect(transfer->tag >= 0 && transfer->tag <= MOST_TAG, "a transfer has tag %d", transfer->tag);
    expect(transfer->bytes == 0 || gpu_owns(transfer->data) == (transfer->gpu != NULL),
           "a transfer is wrong about whose memory it has");
    expect(transfer->gpu == NULL || self->network.takes_gpu_memory,
           "device memory was given to a network that takes none");
    parcel *item = TAILQ_FIRST(&self->spare);
    expect(item != NULL, "more than %d transfers are active", MOST_TRANSFERS);
    TAILQ_REMOVE(&self->spare, item, in_port);
    TAILQ_INSERT_TAIL(&self->active, item, in_port);

    transfer->state = SHC_TRANSFER_ACTIVE;
    transfer->handle = (size_t)(item - self->parcels);
    item->transfer = transfer;
    item->request = *transfer;
    item->request.state = SHC_TRANSFER_DONE;
    item->is_send = is_send;
    item->sender = self->rank;
    item->channel = self->channel;
    item->travel_polls = draw_polls(self);
    item->report_polls = draw_polls(self);
    atomic_store_explicit(&item->copied, false, memory_order_relaxed);
    return item;
}

static void retire(port *self, parcel *item)
{
    item->transfer = NULL;
    TAILQ_REMOVE(&self->active, item, in_port);
    TAILQ_INSERT_HEAD(&self->spare, item, in_port);
}

static shc_status start_send(shc_network *network, shc_transfer *transfer)
{
    port *self = enter(network);
    parcel *item = admit(self, transfer, true);
    station *to = &self->fabric->stations[transfer->peer];
    atomic_fetch_add_explicit(&self->fabric->stations[self->rank].sent_bytes, transfer->bytes,
                              memory_order_relaxed);

    pthread_mutex_lock(&to->lock);
    /* It may overtake anything but earlier messages from this rank with this tag. */
    for (parcel *at = TAILQ_FIRST(&to->inbox); at != NULL; at = TAILQ_NEXT(at, in_inbox)) {
        if (at->sender == self->rank && at->request.tag == transfer->tag) {
            item->travel_polls = (unsigned)shc_max(item->travel_polls, at->travel_polls);
        }
    }
    TAILQ_INSERT_TAIL(&to->inbox, item, in_inbox);
    pthread_mutex_unlock(&to->lock);
    leave(self);
    return SHC_OK;
}

static shc_status start_receive(shc_network *network, shc_transfer *transfer)
{
    port *self = enter(network);
    admit(self, transfer, false);
    leave(self);
    return SHC_OK;
}

static parcel *find_receive(port *self, const parcel *sent)
{
    for (parcel *at = TAILQ_FIRST(&self->active); at != NULL; at = TAILQ_NEXT(at, in_port)) {
        if (!at->is_send && at->request.tag == sent->request.tag &&
            (at->request.peer == sent->sender || at->request.peer == SHC_ANY_PEER) &&
            !atomic_load_explicit(&at->copied, memory_order_relaxed)) {
            return at;
        }
    }
    return NULL;
}

static void copy(parcel *sent, parcel *receive)
{
    shc_transfer *result = &receive->request;
    if (sent->request.bytes > result->bytes) {
        result->state = SHC_TRANSFER_TRUNCATED;
    }
    result->peer = sent->sender;
    result->bytes = shc_min(result->bytes, sent->request.bytes);
    gpu_copy_as_network(result->data, sent->request.data, result->bytes);
    atomic_store_explicit(&receive->copied, true, memory_order_relaxed);
    atomic_store_explicit(&sent->copied, true, memory_order_release);
}

static void deliver(port *self)
{
    station *here = &self->fabric->stations[self->rank];
    pthread_mutex_lock(&here->lock);
    for (parcel *sent = TAILQ_FIRST(&here->inbox), *next; sent != NULL; sent = next) {
        next = TAILQ_NEXT(sent, in_inbox);
        if (sent->channel != self->channel) {
            continue;
        }
        if (sent->travel_polls > 0) {
            sent->travel_polls--;
            continue;
        }
        parcel *receive = find_receive(self, sent);
        if (receive != NULL) {
            TAILQ_REMOVE(&here->inbox, sent, in_inbox);
            copy(sent, receive);
        }
    }
    pthread_mutex_unlock(&here->lock);
}

static bool report(port *self)
{
    bool ended = false;
    for (parcel *item = TAILQ_FIRST(&self->active), *next; item != NULL; item = next) {
        next = TAILQ_NEXT(item, in_port);
        if (!atomic_load_explicit(&item->copied, memory_order_acquire) ||
            item->report_polls-- > 0) {
            continue;
        }
        expect(item->transfer->state == SHC_TRANSFER_ACTIVE &&
                   item->transfer->handle == item->request.handle,
               "a transfer was moved or reused while it was active");
        item->transfer->peer = item->request.peer;
        item->transfer->bytes = item->request.bytes;
        item->transfer->state = item->request.state;
        retire(self, item);
        ended = true;
    }
    return ended;
}

static bool progress(shc_network *network)
{
    port *self = enter(network);
    deliver(self);
    bool ended = report(self);
    leave(self);
    return ended;
}

static bool abandon(shc_network *network, shc_transfer *transfer)
{
    port *self = enter(network);
    expect(transfer->handle < MOST_TRANSFERS &&
               self->parcels[transfer->handle].transfer == transfer,
           "a transfer that is not active was abandoned");
    parcel *item = &self->parcels[transfer->handle];
    if (item->is_send) {
        station *to = &self->fabric->stations[item->request.peer];
        pthread_mutex_lock(&to->lock);
        if (!atomic_load_explicit(&item->copied, memory_order_relaxed)) {
            TAILQ_REMOVE(&to->inbox, item, in_inbox);
        }
        pthread_mutex_unlock(&to->lock);
    }
    transfer->state = SHC_TRANSFER_IDLE;
    retire(self, item);
    leave(self);
    return true;
}

static void close_port(shc_network *network)
{
    port *self = enter(network);
    expect(TAILQ_EMPTY(&self->active), "a network was closed with a transfer active");
    atomic_fetch_sub_explicit(&self->fabric->stations[self->rank].open_ports, 1,
                              memory_order_relaxed);
    free(self);
}

shc_network *fabric_connect(test_fabric *fabric, int rank, int strand, bool any_thread)
{
    static const shc_network_ops ops = {.send = start_send,
                                        .receive = start_receive,
                                        .progress = progress,
                                        .abandon = abandon,
                                        .close = close_port};
    port *self = rank_allocate(sizeof *self);
    self->network = (shc_network){.ops = &ops,
                                  .transport = SHC_TRANSPORT_MPI,
                                  .most_tag = MOST_TAG,
                                  .any_thread = any_thread,
                                  .one_thread = !any_thread,
                                  .thread = pthread_self(),
                                  .takes_gpu_memory = fabric->takes_gpu_memory};
    self->fabric = fabric;
    self->rank = rank;
    self->channel = fabric->stations[rank].connections[strand]++ * STRANDS + strand;
    self->random = number_hash((uint64_t)rank, (uint64_t)self->channel, 0);
    TAILQ_INIT(&self->active);
    TAILQ_INIT(&self->spare);
    for (size_t i = 0; i < MOST_TRANSFERS; i++) {
        TAILQ_INSERT_TAIL(&self->spare, &self->parcels[i], in_port);
    }
    atomic_fetch_add_explicit(&fabric->stations[rank].open_ports, 1, memory_order_relaxed);
    is_rank_thread = true;
    return &self->network;
}

uint64_t fabric_sent_bytes(test_fabric *fabric, int rank)
{
    return atomic_load_explicit(&fabric->stations[rank].sent_bytes, memory_order_relaxed);
}

test_fabric *fabric_create(int ranks, bool takes_gpu_memory)
{
    test_fabric *fabric = rank_allocate(sizeof *fabric);
    fabric->ranks = ranks;
    fabric->takes_gpu_memory = takes_gpu_memory;
    for (int rank = 0; rank < ranks; rank++) {
        pthread_mutex_init(&fabric->stations[rank].lock, NULL);
        TAILQ_INIT(&fabric->stations[rank].inbox);
    }
    return fabric;
}

void fabric_destroy(test_fabric *fabric)
{
    for (int rank = 0; rank < fabric->ranks; rank++) {
        expect(atomic_load(&fabric->stations[rank].open_ports) == 0,
               "a network of rank %d was never closed", rank);
        pthread_mutex_destroy(&fabric->stations[rank].lock);
    }
    free(fabric);
}
