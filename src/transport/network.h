/* What the engine needs of a network between hosts: tagged messages that are started and then
 * polled. A communicator and its splits share one network, and keep apart by their tags. Calls on
 * one network never overlap. */
#ifndef SHC_TRANSPORT_NETWORK_H
#define SHC_TRANSPORT_NETWORK_H

#include <pthread.h>

#include "base/settings.h"
#include "memory/segment.h"

#define SHC_ANY_PEER (-1)
#define SHC_DEVICES_BYTES 40

typedef enum shc_transfer_state {
    SHC_TRANSFER_IDLE,
    SHC_TRANSFER_ACTIVE,
    SHC_TRANSFER_DONE,
    SHC_TRANSFER_TRUNCATED, /* the message was longer than the buffer, which may hold its start */
    SHC_TRANSFER_BROKEN
} shc_transfer_state;

/* The caller fills in the fields before `state`, and keeps the struct in place while it is active.
 * Messages from one peer with one tag match receives in the order in which both were started. A
 * send may stay active until its receive has been started. */
typedef struct shc_transfer {
    int peer; /* a rank of the network; a receive from SHC_ANY_PEER ends with the sender here */
    int tag;
    void *data;
    shc_gpu *gpu; /* whose memory `data` is, for a network that takes that; or NULL */
    size_t bytes; /* a receive ends with the number that arrived */
    shc_transfer_state state;
    const char *cause; /* of a break, or NULL; a constant */
    size_t handle;     /* the network's own */
} shc_transfer;

typedef struct shc_network shc_network;

typedef struct shc_network_ops {
    shc_status (*send)(shc_network *network, shc_transfer *transfer);
    shc_status (*receive)(shc_network *network, shc_transfer *transfer);
    /* Never blocks. Updates the state of transfers that have ended, and returns whether any has. */
    bool (*progress)(shc_network *network);
    /* Forgets an active transfer. Returns false if the network may still touch its data, which
     * must then never be freed. */
    bool (*abandon)(shc_network *network, shc_transfer *transfer);
    void (*close)(shc_network *network);

    /* The rest may be NULL. */

    /* Fails once the program has shut down what the network runs on. Any thread may call it at any
     * time. */
    shc_status (*check)(const shc_network *network);
    /* Asks to have the rank's bell rung when a transfer ends. Returns false if there is progress
     * to make first. A network without this must be polled. */
    bool (*rest)(shc_network *network);
    /* Says that many transfers will use this memory. Others may cost a copy. */
    shc_status (*register_segment)(shc_network *network, shc_segment *segment);
    /* Does nothing to one that is not registered. A communicator calls it before it frees any
     * device memory that the network has moved. */
    void (*unregister_segment)(shc_network *network, shc_segment *segment);
    /* Drops whatever has come or will come with these tags. Their number is a power of two, and
     * divides the first. */
    void (*retire)(shc_network *network, int first_tag, int tags);
    /* Takes a peer's `address`. It opens no connection. */
    shc_status (*learn)(shc_network *network, int peer, const void *address, size_t bytes);
    /* The speed of the link to a peer that has been sent something; 0 if it is not known. */
    double (*bytes_per_s)(shc_network *network, int peer);
} shc_network_ops;

struct shc_network {
    const shc_network_ops *ops;
    shc_transport_id transport;
    int most_tag;
    bool any_thread; /* false: the background thread must keep off it */
    bool one_thread; /* and so must every caller but `thread` */
    pthread_t thread;
    bool takes_gpu_memory; /* as it has said at run time */
    void *address;         /* for a network that has `learn` */
    size_t address_bytes;
    char devices[SHC_DEVICES_BYTES]; /* those that it is limited to, or "" */
    bool has_spare_devices;          /* that limit is only a preference, and leaves some out */

    int next_tag; /* the engine takes its tags from here on */

    /* The engine's, and zero at first. */
    int users;
    bool has_strays; /* a communicator failed, so messages may arrive that nobody receives */
    uint64_t polled_in_pass;
    shc_network *next_ringing; /* in that pass */
};

static inline bool shc_network_admits_caller(const shc_network *network)
{
    return !network->one_thread || pthread_equal(network->thread, pthread_self());
}

/* Go round the transfers that use one of this rank's segments, which may be NULL. */
static inline shc_status shc_network_register(shc_network *network, shc_segment *segment)
{
    const shc_network_ops *ops = network->ops;
    return segment != NULL && ops->register_segment != NULL
               ? ops->register_segment(network, segment)
               : SHC_OK;
}

static inline void shc_network_unregister(shc_network *network, shc_segment *segment)
{
    if (segment != NULL && network->ops->unregister_segment != NULL) {
        network->ops->unregister_segment(network, segment);
    }
}

#endif
