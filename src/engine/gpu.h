/* A communicator's GPU. It gets one with its first call on device memory, and until then none of
 * this costs anything. The engine's lock is held unless it says otherwise. */
#ifndef SHC_ENGINE_GPU_H
#define SHC_ENGINE_GPU_H

#include "memory/device.h"
#include "schedule/message.h"

/* Device memory of each rank of a host, as this rank has mapped it. */
typedef struct shc_shares {
    shc_mapping **mappings; /* by mate, with this rank's own */
    bool is_common;         /* every mate has mapped every other's */
} shc_shares;

/* The caller's allocation that was last lent, for a schedule's input or output. */
typedef struct shc_loan {
    uint64_t call; /* in which `allocation` was looked up */
    shc_allocation allocation;
    shc_export export;
} shc_loan;

typedef struct shc_comm_gpu {
    shc_gpu *gpu;
    /* Those of the collectives, and then the tracks', whose streams open on first use. */
    shc_device lanes[SHC_LANES + 2 * SHC_TRACKS * SHC_TRACK_LANES];
    bool goes_direct; /* every rank's network takes device memory; agreed at creation */

    shc_shares scratch; /* laid out as that in host memory */
    enum {
        SHC_IPC_UNTRIED,
        SHC_IPC_TRIED, /* by this rank, which waits for its mates' results */
        SHC_IPC_SETTLED
    } ipc;
    bool lends;
    shc_loan loans[2];
    unsigned calls; /* on device memory */

    shc_shares window;
    shc_device window_device;
    bool has_lost_memory; /* a network or a stream may still touch it, so it is never freed */
    bool has_lost_work;   /* a stream may, and so the mates' memory stays mapped too */

    shc_mark *awaited; /* by shc_comm_await_stream() */
    const char *awaited_in;

    /* What the latest pass has polled in vain. Nothing rings the bell for these. */
    bool polls_program; /* the program's stream */
    bool polls_own;     /* one of ours, whose work is short */
} shc_comm_gpu;

/* Gives the communicator the GPU of that context, unless it has it. Another one is refused. */
shc_status shc_comm_bind_gpu(shc_comm *comm, void *context);

/* Gives a lane its stream, unless it has it. */
shc_status shc_comm_equip_lane(shc_comm *comm, int lane);

/* Tells the host-mates whether it has work, which a failure ends. It needs a GPU. */
void shc_comm_show_gpu_work(shc_comm *comm);

/* Without the lock, once the communicator has done its last work. Gives up the mates' device
 * memory, and tells them. */
void shc_comm_unmap_mates(shc_comm *comm);

/* Without the lock, once the communicator has left its engine. It first waits a little for its
 * mates, since CUDA forbids freeing what another process has mapped. */
void shc_comm_close_gpu(shc_comm *comm);

/* Polls one of our streams, or the host's device, and notes if that was in vain. */
shc_status shc_comm_poll_device(shc_comm *comm, const shc_device *device, bool *is_idle);

/* The same for a mark in the program's stream. */
shc_status shc_comm_poll_mark(shc_comm *comm, shc_mark *mark, bool *has_passed);

/* Whether the latest pass has, or a call waits at its gate, for which nobody may ring either. */
bool shc_comm_polls_gpu(const shc_comm *comm);

/* Drives the engine until the mark has been passed. Reports call the wait `activity`. */
shc_status shc_comm_await_mark(shc_comm *comm, shc_mark *mark, const char *activity);

/* Ends the work of one of our streams after a failure. */
void shc_comm_drain(shc_comm *comm, const shc_device *device);

/* ---- shares.c ---- */

/* Allocates this rank's share, and exports it unless IPC is off or refused. */
shc_status shc_shares_open(shc_comm *comm, shc_shares *shares, size_t bytes, shc_export *export);

/* Maps a mate's share. Returns false, and says why once a job, if that is not possible. */
bool shc_shares_map(shc_comm *comm, shc_shares *shares, int mate, const shc_export *export);

/* Collective, as part of `function`, and without the lock. It does both of those, on the ranks
 * whose `bytes` are not 0, which have a GPU. */
shc_status shc_shares_exchange(shc_comm *comm, const char *function, shc_shares *shares,
                               size_t bytes);

static inline char *shc_share_base(const shc_shares *shares, int mate)
{
    return shc_mapping_base(shares->mappings[mate]);
}

/* Unmaps the mates' shares, and then this rank's own. */
void shc_shares_leave_mates(shc_comm *comm, shc_shares *shares);
void shc_shares_close(shc_comm *comm, shc_shares *shares);

#endif
