/* The reader's side of a window. A read is cut into chunks, the same on every rank, and each
 * host-mate is a source of some: those of its own memory, and those of the ranks it is proxy for.
 */
#include "engine/window.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/comm.h"
#include "engine/exchange.h"
#include "engine/progress.h"
#include "engine/relay.h"

/* Walks the queue of reads: each chunk in turn, and within a chunk each of some owners. */
typedef struct cursor {
    shc_read *read; /* NULL at the end of the queue */
    size_t chunk;
    int owner;
} cursor;

typedef struct source {
    shc_desk *desk;
    const char *memory;
    cursor copying;

    const int *proxied;
    int proxied_count;
    cursor asking;
    cursor taking;
    uint64_t asked;
    uint64_t taken;
} source;

struct shc_window {
    shc_service service;
    shc_comm *comm;
    char *memory;
    uint64_t version;
    uint64_t published_at; /* the call that every rank has posted once it has that version */
    bool is_awaited;
    shc_relay *relay; /* NULL on one host */
    shc_read *oldest;
    shc_read *newest;
    int *strangers;   /* the ranks of other hosts, by proxy */
    source sources[]; /* by mate */
};

static size_t read_end(const shc_read *read)
{
    const shc_piece *last = &read->pieces[read->piece_count - 1];
    return last->offset + last->bytes;
}

static size_t count_chunks(const shc_read *read)
{
    return shc_divide_up(read_end(read) - read->pieces[0].offset, SHC_CHUNK_BYTES);
}

static shc_chunk chunk_at(const shc_window *window, const cursor *at, int owner)
{
    size_t offset = at->read->pieces[0].offset + at->chunk * SHC_CHUNK_BYTES;
    return (shc_chunk){.version = window->version,
                       .offset = offset,
                       .bytes = (uint32_t)shc_min(SHC_CHUNK_BYTES, read_end(at->read) - offset),
                       .owner = owner};
}

static void step(cursor *at, int owners)
{
    if (++at->owner == owners) {
        at->owner = 0;
        if (++at->chunk == count_chunks(at->read)) {
            *at = (cursor){.read = at->read->next};
        }
    }
}

/* Copies a chunk, which is at `data`, to wherever the read's pieces want its bytes. */
static void land(const shc_window *window, shc_read *read, const shc_chunk *chunk, const char *data)
{
    const shc_comm *comm = window->comm;
    bool is_far = shc_outgrows_cache(
        (read_end(read) - read->pieces[0].offset) * (size_t)comm->ranks, comm->shm.size);
    void (*copy)(void *, const void *, size_t) = is_far ? comm->device.copy_far : comm->device.copy;
    for (const shc_piece *piece = read->pieces; piece < read->pieces + read->piece_count; piece++) {
        size_t start = shc_max(piece->offset, chunk->offset);
        size_t end = shc_min(piece->offset + piece->bytes, chunk->offset + chunk->bytes);
        if (start < end) {
            char *shard = piece->destination + (size_t)chunk->owner * piece->bytes;
            copy(shard + (start - piece->offset), data + (start - chunk->offset), end - start);
        }
    }
    read->parts_left--;
}

static bool is_published(const shc_window *window, const source *from)
{
    return atomic_load(&from->desk->version) == window->version;
}

/* One chunk in a pass, so that others' asks and fetches are not kept waiting. */
static bool copy_from_mate(shc_window *window, int mate)
{
    source *from = &window->sources[mate];
    if (from->copying.read == NULL || !is_published(window, from)) {
        return false;
    }
    shc_chunk chunk = chunk_at(window, &from->copying, shc_comm_mate_rank(window->comm, mate));
    land(window, from->copying.read, &chunk, from->memory + chunk.offset);
    step(&from->copying, 1);
    return true;
}

static bool deal_with_proxy(shc_window *window, int mate)
{
    source *from = &window->sources[mate];
    if (from->taking.read == NULL) {
        return false;
    }
    shc_counter *counter = &from->desk->counters[window->comm->shm.self];
    uint64_t before = from->taken + from->asked;
    for (uint64_t answered = atomic_load(&counter->answered);
         from->taking.read != NULL && from->taken < answered; from->taken++) {
        size_t slot = from->taken % SHC_OPEN_ASKS;
        land(window, from->taking.read, &counter->chunks[slot],
             (const char *)from->desk + counter->offsets[slot]);
        step(&from->taking, from->proxied_count);
    }
    for (; from->asking.read != NULL && from->asked - from->taken < SHC_OPEN_ASKS; from->asked++) {
        counter->chunks[from->asked % SHC_OPEN_ASKS] =
            chunk_at(window, &from->asking, from->proxied[from->asking.owner]);
        step(&from->asking, from->proxied_count);
    }
    if (from->taken + from->asked == before) {
        return false;
    }
    atomic_store(&counter->taken, from->taken);
    atomic_store(&counter->asked, from->asked);
    shc_bell_ring(window->comm->shm.mates[mate].bell);
    return true;
}

static shc_status advance(shc_service *service, bool *moved)
{
    shc_window *window = (shc_window *)service;
    const shc_shm *shm = &window->comm->shm;
    for (int i = 0; window->oldest != NULL && i < shm->size; i++) {
        *moved |= deal_with_proxy(window, (shm->self + i) % shm->size);
    }
    for (int i = 0; window->oldest != NULL && i < shm->size; i++) {
        *moved |= copy_from_mate(window, (shm->self + i) % shm->size);
    }
    while (window->oldest != NULL && window->oldest->parts_left == 0) {
        window->oldest = window->oldest->next;
    }
    return SHC_OK;
}

static bool is_busy(const shc_service *service)
{
    return ((const shc_window *)service)->oldest != NULL;
}

static int find_awaited(const shc_window *window)
{
    for (int mate = 0; mate < window->comm->shm.size; mate++) {
        const source *from = &window->sources[mate];
        if (from->copying.read != NULL && !is_published(window, from)) {
            return shc_comm_mate_rank(window->comm, mate);
        }
    }
    for (int mate = 0; mate < window->comm->shm.size; mate++) {
        const source *from = &window->sources[mate];
        if (from->taking.read != NULL) {
            return from->proxied[from->taking.owner];
        }
    }
    return -1;
}

static bool describe(const shc_service *service, shc_stall *stall, int *awaited)
{
    const shc_window *window = (const shc_window *)service;
    if (window->oldest == NULL || (!window->is_awaited && window->comm->queue.oldest != NULL)) {
        return false;
    }
    snprintf(stall->activity, sizeof stall->activity,
             "the gather of \"%.64s\" after update %" PRIu64, window->oldest->name,
             window->version);
    stall->needs = window->published_at;
    *awaited = find_awaited(window);
    return true;
}

static void close_window(shc_service *service)
{
    shc_window *window = (shc_window *)service;
    free(window->strangers);
    free(window);
}

static void find_sources(shc_window *window, int memory_region, int desk_region)
{
    const shc_comm *comm = window->comm;
    int host = comm->placement->seats[comm->rank].host;
    int *next = window->strangers;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        source *from = &window->sources[mate];
        from->desk = (shc_desk *)shc_heap_base(comm, desk_region, mate);
        from->memory = shc_heap_base(comm, memory_region, mate);
        from->proxied = next;
        /* Each host starts with its successor in the ring, so that none is everyone's first. */
        int proxy = shc_comm_mate_rank(comm, mate);
        for (int distance = 1; distance < comm->ranks; distance++) {
            int rank =
                comm->placement
                    ->ring[(comm->placement->seats[proxy].position + distance) % comm->ranks];
            if (shc_placement_proxy(comm->placement, host, rank) == proxy) {
                *next++ = rank;
            }
        }
        from->proxied_count = (int)(next - from->proxied);
    }
    window->memory = shc_heap_base(comm, memory_region, comm->shm.self);
}

static shc_status start(shc_comm *comm, int memory_region, size_t bytes, int desk_region,
                        shc_window **result)
{
    static const shc_service_ops ops = {
        .advance = advance, .is_busy = is_busy, .describe = describe, .close = close_window};
    shc_window *window = calloc(1, sizeof *window + (size_t)comm->shm.size * sizeof(source));
    int *strangers = calloc((size_t)comm->ranks, sizeof *strangers);
    if (window == NULL || strangers == NULL) {
        free(window);
        free(strangers);
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a window of %d ranks", comm->ranks);
    }
    window->service.ops = &ops;
    window->comm = comm;
    window->strangers = strangers;
    find_sources(window, memory_region, desk_region);

    shc_engine_enter(comm->engine);
    shc_status status =
        comm->spans_hosts ? shc_relay_start(comm, memory_region, bytes, desk_region, &window->relay)
                          : SHC_OK;
    window->published_at = comm->queue.calls;
    shc_comm_add_service(comm, &window->service);
    shc_engine_leave(comm->engine);
    *result = window;
    return status;
}

shc_status shc_window_create(shc_comm *comm, const char *function, size_t bytes,
                             shc_window **window)
{
    int memory_region;
    int desk_region;
    SHC_TRY(shc_heap_share(comm, function, shc_max(bytes, 1), SHC_SEGMENT_DATA, &memory_region));
    SHC_TRY(
        shc_heap_share(comm, function, shc_desk_bytes(comm), SHC_SEGMENT_CONTROL, &desk_region));
    return shc_exchange_agree(comm, function,
                              start(comm, memory_region, bytes, desk_region, window));
}

char *shc_window_memory(const shc_window *window)
{
    return window->memory;
}

static void resume(cursor *at, shc_read *read)
{
    if (at->read == NULL) {
        at->read = read;
    }
}

void shc_window_read(shc_window *window, shc_read *read)
{
    read->parts_left = count_chunks(read) * (size_t)window->comm->ranks;
    read->next = NULL;
    *(window->oldest != NULL ? &window->newest->next : &window->oldest) = read;
    window->newest = read;
    for (int mate = 0; mate < window->comm->shm.size; mate++) {
        source *from = &window->sources[mate];
        resume(&from->copying, read);
        if (from->proxied_count > 0) {
            resume(&from->asking, read);
            resume(&from->taking, read);
        }
    }
}

static bool is_read(const shc_comm *comm, const void *read)
{
    (void)comm;
    return ((const shc_read *)read)->parts_left == 0;
}

shc_status shc_window_wait(shc_window *window, const shc_read *read)
{
    if (read == NULL && window->oldest == NULL) {
        return shc_fault_status(window->comm);
    }
    window->is_awaited = true;
    shc_status status =
        shc_progress_until(window->comm, is_read, read != NULL ? read : window->newest);
    window->is_awaited = false;
    return status;
}

void shc_window_publish(shc_window *window)
{
    const shc_shm *shm = &window->comm->shm;
    window->published_at = window->comm->queue.calls;
    atomic_store(&window->sources[shm->self].desk->version, ++window->version);
    for (int mate = 0; mate < shm->size; mate++) {
        shc_bell_ring(shm->mates[mate].bell);
    }
}

uint64_t shc_window_version(const shc_window *window)
{
    return window->version;
}

uint64_t shc_window_fetched_bytes(const shc_window *window)
{
    return window->relay != NULL ? shc_relay_fetched_bytes(window->relay) : 0;
}
