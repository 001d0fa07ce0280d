/* A communicator. What was agreed at creation never changes; the engine's lock guards the rest. */
#ifndef SHC_ENGINE_COMM_H
#define SHC_ENGINE_COMM_H

#include "engine/engine.h"
#include "engine/fault.h"
#include "engine/gpu.h"
#include "engine/heap.h"
#include "engine/lane.h"
#include "engine/program.h"
#include "engine/queue.h"
#include "engine/watch.h"
#include "memory/device.h"
#include "transport/network.h"
#include "transport/shm.h"

#define SHC_COMM_NAME_BYTES 64

/* Each communicator has this many tags of its network. The first are as the channels of a host. */
enum {
    SHC_TAG_SLIP = SHC_CHANNEL_OF_SLIPS,
    SHC_TAG_NOTE,
    SHC_TAG_GREETING,
    SHC_TAG_FETCH,
    SHC_TAG_FETCHED,
    SHC_TAGS = 16
};

_Static_assert(SHC_TAG_FETCHED < SHC_TAGS, "there are too few tags");
_Static_assert((SHC_TAGS & (SHC_TAGS - 1)) == 0, "a network retires a power of two of tags");

/* How to reach a rank over the network. Each picks its own tags, so no two need to agree. */
typedef struct shc_address {
    int peer;
    int first_tag;
} shc_address;

/* Work besides collectives, which a communicator advances in each pass. The lock is held. */
typedef struct shc_service shc_service;

typedef struct shc_service_ops {
    /* Never blocks. Sets *moved if it did something. An error fails the communicator. */
    shc_status (*advance)(shc_service *service, bool *moved);
    /* Whether it has unfinished work of its own. */
    bool (*is_busy)(const shc_service *service);
    /* The rest may be NULL. */
    /* If a stall is its own and not the oldest call's, it fills in `activity` and what it needs,
     * says which rank it waits for, and returns true. */
    bool (*describe)(const shc_service *service, shc_stall *stall, int *awaited);
    /* The communicator is being freed. */
    void (*close)(shc_service *service);
} shc_service_ops;

struct shc_service {
    const shc_service_ops *ops;
    bool listens; /* other hosts may ask it something at any time */
    shc_service *next;
};

struct shc_comm {
    shc_engine *engine;
    shc_comm *next; /* in the engine's list */
    int rank;
    int ranks;
    int *job_ranks; /* by rank. Reports speak of these. */
    char name[SHC_COMM_NAME_BYTES];
    shc_settings settings;
    shc_placement *placement;
    shc_device device; /* the host's */
    shc_comm_gpu gpu;
    size_t lane_bytes;
    int models; /* that have been made on it, which numbers their names */

    shc_shm shm;
    shc_network *network;   /* may be NULL on one host */
    shc_network *brought;   /* by the program, whose own messages it moves too; or NULL */
    shc_address *addresses; /* by rank */
    bool spans_hosts;
    bool all_progress; /* every rank's background thread can advance it */

    shc_heap heap;
    shc_programs programs;
    shc_queue queue;
    shc_lane lanes[SHC_LANES];
    shc_office *office; /* from its first message on */
    shc_service *services;
    shc_fault fault;
    shc_watch watch;
};

/* The index of a host-mate in the shared-memory transport, and the reverse. */
static inline int shc_comm_mate(const shc_comm *comm, int rank)
{
    return comm->placement->seats[rank].local;
}

static inline int shc_comm_mate_rank(const shc_comm *comm, int mate)
{
    return comm->placement->hosts[comm->placement->seats[comm->rank].host].ranks[mate];
}

/* The start of the scratch in which that mate has its cells of a lane. */
static inline char *shc_lane_scratch_of(const shc_comm *comm, const shc_lane *lane, int mate)
{
    return comm->shm.mates[lane->is_traded ? 1 - mate : mate].scratch;
}

/* Whether a result of that size, on each of the host's ranks, would leave the cache before it is
 * used. */
static inline bool shc_comm_outgrows_cache(const shc_comm *comm, size_t bytes)
{
    return bytes >= (size_t)(comm->placement->locations[comm->rank].cache_bytes / comm->shm.size);
}

static inline const char *shc_comm_host_name(const shc_comm *comm, int rank)
{
    return comm->placement->locations[rank].host_name;
}

/* Refuses a call from a forked child, from a thread that may not use the network, or after the
 * network's end. */
shc_status shc_comm_check_caller(const shc_comm *comm);

/* Start a transfer with a rank of another host, on one of the communicator's tags. A receive may be
 * from SHC_ANY_PEER. Unless `gpu` is NULL, the data is in its memory. */
shc_status shc_comm_send(shc_comm *comm, int rank, int tag, shc_gpu *gpu, void *data, size_t bytes,
                         shc_transfer *transfer);
shc_status shc_comm_receive(shc_comm *comm, int rank, int tag, shc_gpu *gpu, void *data,
                            size_t bytes, shc_transfer *transfer);

/* Ends a transfer in any state. Returns false if its data must never be freed. */
bool shc_comm_abandon(shc_comm *comm, shc_transfer *transfer);

/* Gives up a share of a network, which may be NULL. The engine's lock is not held, and the engine
 * may be NULL too. */
void shc_comm_leave_network(shc_comm *comm, shc_network *network);

void shc_comm_add_service(shc_comm *comm, shc_service *service);

/* Whether a call is pending or a service is busy. */
bool shc_comm_is_busy(const shc_comm *comm);

/* shc_comm_destroy(), as a part of `function`. */
shc_status shc_comm_end(shc_comm *comm, const char *function);

/* Frees a communicator, whole or half built, and tells no one. */
void shc_comm_free(shc_comm *comm);

#endif
