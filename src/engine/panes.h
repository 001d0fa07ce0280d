/* Where a window's memory, desks and caches lie, as one rank reaches them.
 *
 * Memory on a GPU is read in place by host-mates if all of them could map each other's, and by
 * other hosts if the network takes device memory. Anyone else needs a mirror in host memory. The
 * caches are on the GPUs if both hold. */
#ifndef SHC_ENGINE_PANES_H
#define SHC_ENGINE_PANES_H

#include "engine/relay.h"
#include "memory/device.h"

typedef struct shc_panes {
    shc_comm *comm;
    size_t bytes;
    bool is_on_gpu;
    char *mirror; /* or NULL */
    int memory_region;
    int desk_region;
} shc_panes;

/* Collective, as part of `function`. All of it lasts as long as `comm`. */
shc_status shc_panes_open(shc_panes *panes, shc_comm *comm, const char *function,
                          const shc_device *device, size_t bytes);

char *shc_panes_memory(const shc_panes *panes, int mate);
shc_desk *shc_panes_desk(const shc_panes *panes, int mate);
char *shc_panes_cache(const shc_panes *panes, int mate); /* NULL on one host */

/* The engine's lock is held. */
shc_status shc_panes_start_relay(const shc_panes *panes, shc_relay **relay);

#endif
