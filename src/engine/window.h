/* A window: equal memory on every rank, which any rank can read at any time, by version.
 *
 * A read is not a collective. It has no sequence number, and the owner's program takes no part. A
 * host-mate's memory is copied directly. A rank on another host is read through its proxy on this
 * one: see relay.h.
 *
 * A rank may write its memory only while no read of the current version can be under way, which
 * the ranks arrange with a barrier. It then publishes the next version. Readers that are ahead of
 * it wait for that.
 *
 * A rank's memory may be on its GPU. Then a read ends once its copies on the window's own stream
 * have. Ranks that cannot reach that memory read a mirror of it in host memory, which its owner
 * renews once for each version. */
#ifndef SHC_ENGINE_WINDOW_H
#define SHC_ENGINE_WINDOW_H

#include <stdatomic.h>

#include "memory/runs.h"

typedef struct shc_window shc_window;

/* Every rank's `bytes` from `offset`, end to end in rank order, and the runs of that to copy. */
typedef struct shc_piece {
    size_t offset;
    size_t bytes;
    shc_runs wanted;
} shc_piece;

/* Lets one rank read into shared memory for its whole host. */
typedef struct shc_shared_read {
    int32_t mate;         /* who reads */
    _Atomic bool is_done; /* publishes the data. It is sequentially consistent, for the bells. */
} shc_shared_read;

typedef struct shc_read {
    const shc_piece *pieces; /* at least one; in ascending order, and close together */
    size_t piece_count;
    const char *name;        /* of what is read, for errors */
    shc_shared_read *shared; /* or NULL */
    bool only_waits;         /* for the shared read, which has been started already */
    shc_mark *after;         /* the program's stream may use the destinations until it is there */

    /* The window's. */
    bool is_pending;
    bool is_held;
    size_t parts_left;
    struct shc_read *next;
} shc_read;

/* Collective, as part of `function`. The window starts as zeros at version 0, and lasts as long as
 * `comm`, which can have one. It is in the memory of `device`, whose GPU, if any, `comm` has been
 * bound to. The caller waits for the device, and for all ranks, before the first read. */
shc_status shc_window_create(shc_comm *comm, const char *function, const shc_device *device,
                             size_t bytes, shc_window **window);

char *shc_window_memory(const shc_window *window);

/* Queues the renewal of the mirror, if there is one. It must have ended before publishing. */
void shc_window_mirror(const shc_window *window, const shc_device *device);

/* The engine's lock is held in the rest. */

/* Starts reading at this rank's version. Reads end in the order of their starts. */
void shc_window_read(shc_window *window, shc_read *read);

bool shc_window_is_reading(const shc_window *window);

/* Waits for one read, or with NULL for all. */
shc_status shc_window_wait(shc_window *window, const shc_read *read);

/* Every rank must post a call just before this, by which the diagnostics see who has not. */
void shc_window_publish(shc_window *window);
uint64_t shc_window_version(const shc_window *window);

/* What this rank has fetched from other hosts, as a proxy. */
uint64_t shc_window_fetched_bytes(const shc_window *window);

/* What its reads have copied. */
uint64_t shc_window_copied_bytes(const shc_window *window);

#endif
