/* What the engine needs of a network between hosts: tagged messages that are started and then
 * polled. A communicator and its splits share one network, and keep apart by their tags. Calls on
 * one network never overlap. */
#ifndef SHC_TRANSPORT_NETWORK_H
#define SHC_TRANSPORT_NETWORK_H

#include <pthread.h>

#include "base/settings.h"

#define SHC_ANY_PEER (-1)

typedef enum shc_transfer_state {
    SHC_TRANSFER_IDLE,
    SHC_TRANSFER_ACTIVE,
    SHC_TRANSFER_DONE,
    SHC_TRANSFER_TRUNCATED, /* the message was longer than the buffer, which holds its start */
    SHC_TRANSFER_BROKEN
} shc_transfer_state;

/* The caller fills in the fields before `state`, and keeps the struct in place while it is active.
 * Messages from one peer with one tag match receives in the order in which both were started. A
 * send may stay active until its receive has been started. */
typedef struct shc_transfer {
    int peer; /* a rank of the network; a receive from SHC_ANY_PEER ends with the sender here */
    int tag;
    void *data;
    size_t bytes; /* a receive ends with the number that arrived */
    shc_transfer_state state;
    size_t handle; /* the network's own */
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
    /* May be NULL. Fails once the program has shut down what the network runs on. Any thread may
     * call it at any time. */
    shc_status (*check)(const shc_network *network);
} shc_network_ops;

struct shc_network {
    const shc_network_ops *ops;
    shc_transport_id transport;
    int most_tag;
    bool any_thread; /* false: the background thread must keep off it */
    bool one_thread; /* and so must every caller but `thread` */
    pthread_t thread;

    /* The engine's, and zero at first. */
    int users;
    int next_tag;
    bool has_strays; /* a communicator failed, so messages may arrive that nobody receives */
    uint64_t polled_in_pass;
};

static inline bool shc_network_admits_caller(const shc_network *network)
{
    return !network->one_thread || pthread_equal(network->thread, pthread_self());
}

#endif
