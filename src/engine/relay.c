/* The proxy's side and the owner's side of a read between hosts. */
#include "engine/relay.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/comm.h"

enum {
    PAGE_BYTES = 4096,

    OPEN_REPLIES = 32
};

/* Asks the owner for a chunk. Its reply is the bare data: replies come in the order of fetches. */
typedef struct fetch {
    shc_chunk chunk;
    int64_t proxy;
} fetch;

typedef struct entry {
    fetch fetch; /* with no bytes while the entry is empty */
    shc_transfer request;
    shc_transfer reply;
    int readers; /* that have been promised it */
    uint64_t last_use;
} entry;

/* The proxy's own record of a counter. Asks are granted an entry, answered once that is filled, and
 * settled once the reader has taken it. */
typedef struct client {
    uint64_t granted;
    uint64_t answered;
    uint64_t settled;
    entry *entries[SHC_OPEN_ASKS];
} client;

struct shc_relay {
    shc_service service;
    shc_comm *comm;
    shc_relay_memory served;
    shc_relay_memory cache;
    size_t memory_bytes;
    shc_desk *desk;

    client *clients; /* by mate */
    uint64_t uses;
    uint64_t fetched_bytes;

    fetch incoming;
    shc_transfer listener;
    shc_transfer replies[OPEN_REPLIES];
    int reply_ranks[OPEN_REPLIES];

    size_t entry_count;
    entry entries[];
};

static size_t count_entries(const shc_settings *settings)
{
    return settings->read_cache_bytes / SHC_CHUNK_BYTES;
}

static size_t entry_offset(int counters, size_t index)
{
    return shc_round_up(sizeof(shc_desk) + (size_t)counters * sizeof(shc_counter), PAGE_BYTES) +
           index * SHC_CHUNK_BYTES;
}

size_t shc_desk_bytes_at(int mates, bool spans_hosts, const shc_settings *settings)
{
    return spans_hosts ? entry_offset(mates, count_entries(settings)) : entry_offset(0, 0);
}

size_t shc_desk_bytes(const shc_comm *comm)
{
    return shc_desk_bytes_at(comm->shm.size, comm->spans_hosts, &comm->settings);
}

size_t shc_desk_cache_offset(const shc_comm *comm)
{
    return entry_offset(comm->shm.size, 0);
}

static size_t offset_of(const shc_relay *relay, const entry *e)
{
    return (size_t)(e - relay->entries) * SHC_CHUNK_BYTES;
}

/* ---- The proxy ---- */

static shc_status start_fetch(shc_relay *relay, entry *e, const shc_chunk *chunk)
{
    shc_comm *comm = relay->comm;
    e->fetch = (fetch){.chunk = *chunk, .proxy = comm->rank};
    relay->fetched_bytes += chunk->bytes;
    SHC_TRY(shc_comm_receive(comm, chunk->owner, SHC_TAG_FETCHED, relay->cache.gpu,
                             relay->cache.base + offset_of(relay, e), chunk->bytes, &e->reply));
    return shc_comm_send(comm, chunk->owner, SHC_TAG_FETCH, NULL, &e->fetch, sizeof e->fetch,
                         &e->request);
}

/* Finds the chunk, or fetches it over the entry that has gone unused longest. The result is NULL
 * while every entry is promised; readers give them back without waiting for anything. */
static shc_status find_entry(shc_relay *relay, const shc_chunk *chunk, entry **result)
{
    entry *stalest = NULL;
    for (entry *e = relay->entries; e < relay->entries + relay->entry_count; e++) {
        const shc_chunk *held = &e->fetch.chunk;
        if (held->offset == chunk->offset && held->owner == chunk->owner &&
            held->version == chunk->version && held->bytes == chunk->bytes) {
            *result = e;
            return SHC_OK;
        }
        if (e->readers == 0 && (stalest == NULL || e->last_use < stalest->last_use)) {
            stalest = e;
        }
    }
    *result = stalest;
    return stalest != NULL ? start_fetch(relay, stalest, chunk) : SHC_OK;
}

static bool is_filled(const shc_relay *relay, const entry *e)
{
    bool has_ended =
        e->request.state != SHC_TRANSFER_ACTIVE && e->reply.state != SHC_TRANSFER_ACTIVE;
    bool is_whole = e->reply.state == SHC_TRANSFER_DONE && e->reply.bytes == e->fetch.chunk.bytes;
    if (e->request.state == SHC_TRANSFER_BROKEN) {
        shc_watch_broken(relay->comm, &e->request, e->fetch.chunk.owner);
    } else if (has_ended && !is_whole) {
        shc_watch_broken(relay->comm, &e->reply, e->fetch.chunk.owner);
    }
    return has_ended && is_whole;
}

static shc_status serve_mate(shc_relay *relay, int mate, bool *moved)
{
    shc_counter *counter = &relay->desk->counters[mate];
    client *c = &relay->clients[mate];
    /* In this order, every ask that is seen finds its place in the ring settled. */
    uint64_t asked = atomic_load(&counter->asked);
    for (uint64_t taken = atomic_load(&counter->taken); c->settled < taken; c->settled++) {
        c->entries[c->settled % SHC_OPEN_ASKS]->readers--;
        *moved = true;
    }
    for (; c->granted < asked; c->granted++) {
        entry *e;
        SHC_TRY(find_entry(relay, &counter->chunks[c->granted % SHC_OPEN_ASKS], &e));
        if (e == NULL) {
            break;
        }
        e->readers++;
        e->last_use = ++relay->uses;
        c->entries[c->granted % SHC_OPEN_ASKS] = e;
        *moved = true;
    }
    uint64_t answered_before = c->answered;
    for (; c->answered < c->granted; c->answered++) {
        const entry *e = c->entries[c->answered % SHC_OPEN_ASKS];
        if (!is_filled(relay, e)) {
            break;
        }
        counter->offsets[c->answered % SHC_OPEN_ASKS] = offset_of(relay, e);
    }
    if (c->answered != answered_before) {
        bool is_other_gpu = relay->cache.gpu != NULL && mate != relay->comm->shm.self;
        SHC_TRY(is_other_gpu ? shc_gpu_flush_network(relay->cache.gpu) : SHC_OK);
        atomic_store(&counter->answered, c->answered);
        shc_bell_ring(relay->comm->shm.mates[mate].bell);
        *moved = true;
    }
    return SHC_OK;
}

/* ---- The owner ---- */

static shc_status listen_for_fetch(shc_relay *relay)
{
    return shc_comm_receive(relay->comm, SHC_ANY_PEER, SHC_TAG_FETCH, NULL, &relay->incoming,
                            sizeof relay->incoming, &relay->listener);
}

static shc_status check_fetch(const shc_relay *relay, uint64_t version)
{
    const shc_comm *comm = relay->comm;
    const shc_chunk *chunk = &relay->incoming.chunk;
    if (relay->listener.state != SHC_TRANSFER_DONE || relay->incoming.proxy < 0 ||
        relay->incoming.proxy >= comm->ranks || chunk->bytes > relay->memory_bytes ||
        chunk->offset > relay->memory_bytes - chunk->bytes) {
        return shc_fail(SHC_ERR_PEER, "the network garbled a message to rank %d on \"%s\"",
                        comm->rank, comm->name);
    }
    if (chunk->version < version) {
        return shc_fail(SHC_ERR_INTERNAL,
                        "rank %d was asked for version %" PRIu64 " of \"%s\", but has %" PRIu64,
                        comm->rank, chunk->version, comm->name, version);
    }
    return SHC_OK;
}

/* A fetch of the next version holds up those behind it, but they can only be of that version too.
 */
static shc_status answer_fetch(shc_relay *relay, bool *moved)
{
    shc_comm *comm = relay->comm;
    int idle = -1;
    for (int i = 0; i < OPEN_REPLIES; i++) {
        if (relay->replies[i].state == SHC_TRANSFER_BROKEN) {
            /* A later reply could be taken for this one. */
            shc_watch_broken(comm, &relay->replies[i], relay->reply_ranks[i]);
            return SHC_OK;
        }
        idle = relay->replies[i].state != SHC_TRANSFER_ACTIVE ? i : idle;
    }
    if (relay->listener.state == SHC_TRANSFER_ACTIVE || idle < 0) {
        return SHC_OK;
    }
    const shc_chunk *chunk = &relay->incoming.chunk;
    uint64_t version = atomic_load(&relay->desk->version);
    SHC_TRY(check_fetch(relay, version));
    if (chunk->version > version) {
        return SHC_OK;
    }
    *moved = true;
    relay->reply_ranks[idle] = (int)relay->incoming.proxy;
    SHC_TRY(shc_comm_send(comm, relay->reply_ranks[idle], SHC_TAG_FETCHED, relay->served.gpu,
                          relay->served.base + chunk->offset, chunk->bytes, &relay->replies[idle]));
    return listen_for_fetch(relay);
}

/* ---- The service ---- */

static shc_status advance(shc_service *service, bool *moved)
{
    shc_relay *relay = (shc_relay *)service;
    SHC_TRY(answer_fetch(relay, moved));
    for (int mate = 0; mate < relay->comm->shm.size; mate++) {
        SHC_TRY(serve_mate(relay, mate, moved));
    }
    return SHC_OK;
}

/* A rank that has yet to take what it asked for, or -1. */
static int find_slow_proxy(const shc_relay *relay)
{
    for (int i = 0; i < OPEN_REPLIES; i++) {
        if (relay->replies[i].state == SHC_TRANSFER_ACTIVE) {
            return relay->reply_ranks[i];
        }
    }
    return -1;
}

static bool is_busy(const shc_service *service)
{
    return find_slow_proxy((const shc_relay *)service) >= 0;
}

static bool describe(const shc_service *service, shc_stall *stall, int *awaited)
{
    const shc_relay *relay = (const shc_relay *)service;
    *awaited = find_slow_proxy(relay);
    if (*awaited < 0 || relay->comm->queue.oldest != NULL) {
        return false;
    }
    shc_copy_text(stall->activity, sizeof stall->activity, "the sending of a shard");
    return true;
}

static void abandon(shc_comm *comm, shc_transfer *transfer, const shc_relay_memory *memory)
{
    if (!shc_comm_abandon(comm, transfer) && memory->segment != NULL) {
        shc_segment_lose(memory->segment);
    }
}

static void close_relay(shc_service *service)
{
    shc_relay *relay = (shc_relay *)service;
    shc_comm *comm = relay->comm;
    bool released = shc_comm_abandon(comm, &relay->listener);
    for (int i = 0; i < OPEN_REPLIES; i++) {
        abandon(comm, &relay->replies[i], &relay->served);
    }
    for (size_t i = 0; i < relay->entry_count; i++) {
        released &= shc_comm_abandon(comm, &relay->entries[i].request);
        abandon(comm, &relay->entries[i].reply, &relay->cache);
    }
    shc_network_unregister(comm->network, relay->served.segment);
    shc_network_unregister(comm->network, relay->cache.segment);
    free(relay->clients);
    if (released) {
        free(relay);
    }
}

shc_status shc_relay_start(shc_comm *comm, shc_desk *desk, shc_relay_memory served, size_t bytes,
                           shc_relay_memory cache, shc_relay **result)
{
    static const shc_service_ops ops = {
        .advance = advance, .is_busy = is_busy, .describe = describe, .close = close_relay};
    size_t entry_count = count_entries(&comm->settings);
    shc_relay *relay = calloc(1, sizeof *relay + entry_count * sizeof(entry));
    client *clients = calloc((size_t)comm->shm.size, sizeof *clients);
    if (relay == NULL || clients == NULL) {
        free(relay);
        free(clients);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a cache of %zu chunks", entry_count);
    }
    *relay = (shc_relay){.service = {.ops = &ops, .listens = true},
                         .comm = comm,
                         .served = served,
                         .cache = cache,
                         .memory_bytes = bytes,
                         .desk = desk,
                         .clients = clients,
                         .entry_count = entry_count};
    shc_comm_add_service(comm, &relay->service);
    *result = relay;
    SHC_TRY(shc_network_register(comm->network, served.segment));
    SHC_TRY(shc_network_register(comm->network, cache.segment));
    return listen_for_fetch(relay);
}

uint64_t shc_relay_fetched_bytes(const shc_relay *relay)
{
    return relay->fetched_bytes;
}
