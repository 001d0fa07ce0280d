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

#include "engine/read.h"

typedef struct shc_window shc_window;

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
