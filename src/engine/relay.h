/* Carries a window's reads between hosts.
 *
 *     reader  --ask, in shared memory-->  proxy  --fetch, over the network-->  owner
 *
 * The proxy keeps what it has fetched in a cache that its host-mates read, so those that want the
 * same chunk at about the same time share one fetch. Only the proxy manages its cache, so there is
 * no lock between processes, and a rank talks only along its rail. Both proxy and owner are
 * background work, and neither waits for a program. */
#ifndef SHC_ENGINE_RELAY_H
#define SHC_ENGINE_RELAY_H

#include <stdatomic.h>

#include "base/settings.h"
#include "memory/segment.h"

#define SHC_CHUNK_BYTES ((size_t)256 * 1024)
enum {
    SHC_OPEN_ASKS = 8
};

/* A chunk of one rank's window. */
typedef struct shc_chunk {
    uint64_t version;
    uint64_t offset;
    uint32_t bytes;
    int32_t owner;
} shc_chunk;

/* One reader's ring of asks at one proxy. Each counter has one writer, who rings the other's bell.
 * They are sequentially consistent, for the bell. */
typedef struct shc_counter {
    _Alignas(SHC_CACHE_LINE) _Atomic uint64_t asked; /* publishes `chunks` */
    _Atomic uint64_t taken;                          /* gives the cache's entries back */
    shc_chunk chunks[SHC_OPEN_ASKS];
    _Alignas(SHC_CACHE_LINE) _Atomic uint64_t answered; /* publishes `offsets`, and the data */
    uint64_t offsets[SHC_OPEN_ASKS];                    /* from the start of the proxy's cache */
} shc_counter;

/* What each rank of a window shows its host-mates. On several hosts, its cache follows, unless
 * that is on the GPU. */
typedef struct shc_desk {
    _Alignas(SHC_CACHE_LINE) _Atomic uint64_t version; /* publishes the window's contents */
    shc_counter counters[];                            /* by mate */
} shc_desk;

typedef struct shc_relay shc_relay;

size_t shc_desk_bytes(const shc_comm *comm);
size_t shc_desk_bytes_at(int mates, bool spans_hosts, const shc_settings *settings);

/* Memory that the network reads or writes: a segment, or else a GPU's. */
typedef struct shc_relay_memory {
    char *base;
    shc_segment *segment;
    shc_gpu *gpu;
} shc_relay_memory;

/* Where a cache starts in a desk's segment. */
size_t shc_desk_cache_offset(const shc_comm *comm);

/* It answers fetches from `served`, which has `bytes`. The relay is a service of `comm`, and ends
 * with it. The engine's lock is held. */
shc_status shc_relay_start(shc_comm *comm, shc_desk *desk, shc_relay_memory served, size_t bytes,
                           shc_relay_memory cache, shc_relay **result);

uint64_t shc_relay_fetched_bytes(const shc_relay *relay);

#endif
