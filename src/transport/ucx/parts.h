/* What the files of the UCX transport share.
 *
 * The engine sleeps on a futex, and UCX wakes only a descriptor. So before the engine sleeps, it
 * hands the worker over to the *porter*, a thread that waits on that descriptor, advances UCX, and
 * rings the bell when a transfer has ended. Starting a transfer takes the worker back, so a rank
 * that spins gets its messages with no thread in between. */
#ifndef SHC_TRANSPORT_UCX_PARTS_H
#define SHC_TRANSPORT_UCX_PARTS_H

#include <sys/queue.h>

#include "base/error.h"
#include "transport/cargo.h"
#include "transport/ucx.h"
#include "transport/ucx/library.h"

/* The low half of a UCX tag is the sender's rank. */
#define SHC_UCX_SENDER_BITS UINT64_C(0xffffffff)

static inline ucp_tag_t shc_ucx_tag(int tag, int sender)
{
    return (ucp_tag_t)(uint32_t)tag << 32 | (uint32_t)sender;
}

typedef struct shc_ucx_tag_range {
    ucp_tag_t tag;
    ucp_tag_t mask;
} shc_ucx_tag_range;

/* A registered segment, which stays mapped until the engine and UCX are both done with it. Or an
 * allocation of device memory, which is registered when it is first used. */
typedef struct shc_ucx_region {
    shc_segment *segment;
    shc_gpu *gpu;
    uint64_t allocation;    /* its id */
    ucp_mem_h registration; /* NULL if UCX has refused the allocation */
    int users;              /* the engine, and each parcel */
    LIST_ENTRY(shc_ucx_region) link;
} shc_ucx_region;

/* UCX's side of a transfer. One that is abandoned lives on until UCX lets go of it. */
typedef struct shc_ucx_parcel {
    struct shc_ucx_network *ucx;
    shc_transfer *transfer; /* NULL once it is abandoned */
    void *request;
    bool receives;
    bool is_on_gpu;
    shc_ucx_region *region; /* host memory that is in none travels in `copy` */
    char *copy;
    size_t copy_capacity;
    bool is_of_stock;

    bool has_ended;
    ucs_status_t status;
    ucp_tag_recv_info_t arrival;
    LIST_ENTRY(shc_ucx_parcel) link;
} shc_ucx_parcel;

typedef LIST_HEAD(shc_ucx_parcels, shc_ucx_parcel) shc_ucx_parcels;

typedef struct shc_ucx_peer {
    ucp_ep_h endpoint; /* NULL until something is sent */
    bool has_failed;
    size_t unconfirmed_bytes; /* sent since the last message that waited for its receive */
    size_t address_bytes;
    char address[];
} shc_ucx_peer;

typedef struct shc_ucx_porter {
    pthread_t thread;
    bool is_running;
    bool must_stop;
    bool has_worker;
    bool is_listening; /* its epoll will report the worker's next event */
    bool saw_engine;   /* using the worker, since the porter last looked */
    int worker_fd;
    int stop_fd;
    int epoll_fd;
} shc_ucx_porter;

typedef struct shc_ucx_network {
    shc_network base;
    int job_rank;
    shc_bell *bell;
    LIST_ENTRY(shc_ucx_network) link; /* among all of the process */

    pthread_mutex_t lock; /* guards all below, and so every callback */
    ucp_context_h context;
    ucp_worker_h worker;
    shc_ucx_porter porter;
    shc_ucx_peer **peers; /* by rank in the job; NULL for one that is not known */
    size_t peer_capacity;
    LIST_HEAD(shc_ucx_regions, shc_ucx_region) regions;
    struct shc_ucx_regions gpu_regions;
    shc_cargo cargo;
    shc_gpu *entered; /* by whoever has the lock */
    shc_ucx_parcels active;
    shc_ucx_parcels ended;
    shc_ucx_parcels spare;
    shc_ucx_parcels stock; /* made in advance */
    size_t stock_count;
    void *stock_memory;
    shc_ucx_tag_range retired[64]; /* the latest, in a ring */
    size_t retirements;
} shc_ucx_network;

/* Whoever calls UCX takes the lock like this, and so has the cargo's context. */
static inline void shc_ucx_lock(shc_ucx_network *ucx)
{
    pthread_mutex_lock(&ucx->lock);
    ucx->entered = shc_cargo_enter(&ucx->cargo);
}

static inline void shc_ucx_unlock(shc_ucx_network *ucx)
{
    shc_cargo_leave(ucx->entered);
    pthread_mutex_unlock(&ucx->lock);
}

/* ---- defaults.c ---- */

/* Overlays the environment with those that the user has not set, and notes the devices. */
shc_status shc_ucx_overlay_defaults(shc_ucx_network *ucx, const char *nic_name);

/* ---- peers.c. The first two are the network's, and take the lock. ---- */

shc_status shc_ucx_learn(shc_network *network, int job_rank, const void *address, size_t bytes);
double shc_ucx_bytes_per_s(shc_network *network, int job_rank);

/* Connects on first use. */
ucs_status_t shc_ucx_connect(shc_ucx_network *ucx, shc_ucx_peer *peer);
void shc_ucx_forget_peers(shc_ucx_network *ucx);

/* ---- regions.c. The first two are the network's, and take the lock. ---- */

shc_status shc_ucx_register(shc_network *network, shc_segment *segment);
void shc_ucx_unregister(shc_network *network, shc_segment *segment);

/* The region that has those bytes, with one more user; or NULL. */
shc_ucx_region *shc_ucx_use_region(shc_ucx_network *ucx, const void *data, size_t bytes);
/* The same for device memory, whose context is current. */
shc_ucx_region *shc_ucx_use_gpu_region(shc_ucx_network *ucx, shc_gpu *gpu, const void *data);
void shc_ucx_leave_region(shc_ucx_network *ucx, shc_ucx_region *region);
void shc_ucx_forget_regions(shc_ucx_network *ucx);

/* ---- parcels.c. The first four are the network's, and take the lock. ---- */

shc_status shc_ucx_send(shc_network *network, shc_transfer *transfer);
shc_status shc_ucx_receive(shc_network *network, shc_transfer *transfer);
bool shc_ucx_progress(shc_network *network);
bool shc_ucx_abandon(shc_network *network, shc_transfer *transfer);

/* Sets parcels aside, so that a rank which has no memory left can still tell the others. */
shc_status shc_ucx_stock_parcels(shc_ucx_network *ucx);
/* Gives back the requests that UCX still has, before the worker is destroyed. */
void shc_ucx_release_requests(shc_ucx_network *ucx);
void shc_ucx_free_parcels(shc_ucx_network *ucx);

/* ---- strays.c. The first is the network's, and takes the lock. ---- */

void shc_ucx_retire(shc_network *network, int first_tag, int tags);
/* Returns whether there were any. */
bool shc_ucx_drop_retired(shc_ucx_network *ucx);
void shc_ucx_drop_all(shc_ucx_network *ucx);

/* ---- porter.c. These take the lock. ---- */

shc_status shc_ucx_start_porter(shc_ucx_network *ucx);
void shc_ucx_stop_porter(shc_ucx_network *ucx);
bool shc_ucx_rest(shc_network *network);

static inline void shc_ucx_take_worker_back(shc_ucx_network *ucx)
{
    ucx->porter.has_worker = false;
    ucx->porter.saw_engine = true;
}

#endif
