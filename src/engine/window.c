/* The reader's side of a window. Each host-mate is a source of some of a read's parts: those of its
 * own memory, and those of the ranks it is proxy for. */
#include "engine/window.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/comm.h"
#include "engine/exchange.h"
#include "engine/panes.h"
#include "engine/progress.h"
#include "engine/relay.h"

/* Walks the queue of reads: each chunk in turn, and within a chunk each of some owners. It rests
 * only on those that this rank is to copy. */
typedef struct cursor {
    const int *owners;
    int owner_count;
    shc_read *read; /* NULL at the end of the queue */
    size_t chunk;
    int owner;
} cursor;

typedef struct source {
    int rank;
    shc_desk *desk;
    const char *memory;
    const char *cache;
    cursor copying;

    cursor asking;
    cursor taking;
    uint64_t asked;
    uint64_t taken;
    uint64_t returned; /* of those, the ones whose copies have ended */
} source;

struct shc_window {
    shc_service service;
    shc_comm *comm;
    shc_device device;
    shc_panes panes;
    uint64_t version;
    uint64_t published_at; /* the call that every rank has posted once it has that version */
    uint64_t copied_bytes;
    bool is_awaited;
    shc_relay *relay; /* NULL on one host */
    shc_read *oldest;
    shc_read *newest;
    shc_read *held;   /* the first that waits for the program's stream; no cursor gets to it */
    int *strangers;   /* the ranks of other hosts, by proxy */
    source sources[]; /* by mate */
};

static shc_chunk chunk_at(const shc_window *window, const cursor *at)
{
    shc_chunk chunk = shc_read_chunk(at->read, at->chunk, at->owners[at->owner]);
    chunk.version = window->version;
    return chunk;
}

/* Moves on to the first part that this rank is to copy, from this one on. */
static void settle(cursor *at)
{
    while (at->read != NULL) {
        if (at->chunk == at->read->chunks) {
            at->read = at->read->next != NULL && !at->read->next->is_held ? at->read->next : NULL;
            at->chunk = 0;
        } else if (at->owner == at->owner_count) {
            at->chunk++;
            at->owner = 0;
        } else if (shc_read_takes(at->read, at->chunk, at->owners[at->owner])) {
            return;
        } else {
            at->owner++;
        }
    }
}

static void step(cursor *at)
{
    at->owner++;
    settle(at);
}

/* `chunk` is so many parts. */
static void land(shc_window *window, shc_read *read, const shc_chunk *chunk, size_t parts,
                 const char *data)
{
    const shc_comm *comm = window->comm;
    bool is_large = shc_comm_outgrows_cache(comm, shc_read_bytes(read) * (size_t)comm->ranks);
    window->copied_bytes += shc_read_land(read, &window->device, is_large, chunk, data);
    if (shc_read_count_landed(read, parts)) {
        shc_shm_ring_all(&comm->shm);
    }
}

static bool is_published(const shc_window *window, const source *from)
{
    return atomic_load(&from->desk->version) == window->version;
}

/* The CPU copies one chunk in a pass, so that others' asks and fetches are not kept waiting. A GPU
 * takes many in one copy. */
static bool copy_from_mate(shc_window *window, int mate)
{
    enum {
        MOST_GPU_BYTES = 256 << 20
    };
    source *from = &window->sources[mate];
    cursor *at = &from->copying;
    shc_read *read = at->read;
    if (read == NULL || !is_published(window, from)) {
        return false;
    }
    shc_chunk all = chunk_at(window, at);
    size_t first = at->chunk;
    size_t parts = 0;
    all.bytes = 0;
    do {
        all.bytes += chunk_at(window, at).bytes;
        parts++;
        step(at);
    } while (window->device.stream != NULL && at->read == read && at->chunk == first + parts &&
             all.bytes < MOST_GPU_BYTES);
    land(window, read, &all, parts, from->memory + all.offset);
    return true;
}

static bool take_from_proxy(shc_window *window, source *from)
{
    const shc_counter *counter = &from->desk->counters[window->comm->shm.self];
    uint64_t before = from->taken;
    for (uint64_t answered = from->taking.read != NULL ? atomic_load(&counter->answered) : 0;
         from->taking.read != NULL && from->taken < answered; from->taken++) {
        size_t slot = from->taken % SHC_OPEN_ASKS;
        land(window, from->taking.read, &counter->chunks[slot], 1,
             from->cache + counter->offsets[slot]);
        step(&from->taking);
    }
    return from->taken != before;
}

/* The device is idle. */
static bool ask_proxy(shc_window *window, int mate)
{
    source *from = &window->sources[mate];
    shc_counter *counter = &from->desk->counters[window->comm->shm.self];
    uint64_t before = from->returned + from->asked;
    from->returned = from->taken;
    for (; from->asking.read != NULL && from->asked - from->taken < SHC_OPEN_ASKS; from->asked++) {
        counter->chunks[from->asked % SHC_OPEN_ASKS] = chunk_at(window, &from->asking);
        step(&from->asking);
    }
    if (from->returned + from->asked == before) {
        return false;
    }
    atomic_store(&counter->taken, from->returned);
    atomic_store(&counter->asked, from->asked);
    shc_bell_ring(window->comm->shm.mates[mate].bell);
    return true;
}

static bool end_oldest(shc_window *window)
{
    shc_read *read = window->oldest;
    if (read->is_held || !shc_read_is_whole(read)) {
        return false;
    }
    read->is_pending = false;
    window->oldest = read->next;
    return true;
}

static void resume(cursor *at, shc_read *read)
{
    if (at->read == NULL && at->owner_count > 0) {
        at->read = read;
        settle(at);
    }
}

static void let_go(shc_window *window)
{
    shc_read *read = window->held;
    read->is_held = false;
    window->held = read->next;
    for (int mate = 0; mate < window->comm->shm.size; mate++) {
        source *from = &window->sources[mate];
        resume(&from->copying, read);
        resume(&from->asking, read);
        resume(&from->taking, read);
    }
}

/* The host waits for the program's stream, and not the GPU: a copy that waited there would keep an
 * entry of the proxy's cache from the other ranks. */
static shc_status follow_program(shc_window *window, bool *moved)
{
    for (bool has_passed = true; window->held != NULL && has_passed;) {
        SHC_TRY(shc_comm_poll_mark(window->comm, window->held->after, &has_passed));
        if (has_passed) {
            let_go(window);
            *moved = true;
        }
    }
    return SHC_OK;
}

/* Gives back what has been copied, and ends reads. Clears *is_idle if that has to wait. */
static shc_status conclude(shc_window *window, bool *is_idle, bool *moved)
{
    const shc_shm *shm = &window->comm->shm;
    SHC_TRY(shc_comm_poll_device(window->comm, &window->device, is_idle));
    for (int i = 0; *is_idle && window->relay != NULL && i < shm->size; i++) {
        *moved |= ask_proxy(window, (shm->self + i) % shm->size);
    }
    while (*is_idle && window->oldest != NULL && end_oldest(window)) {
        *moved = true;
    }
    return SHC_OK;
}

static shc_status advance(shc_service *service, bool *moved)
{
    shc_window *window = (shc_window *)service;
    const shc_shm *shm = &window->comm->shm;
    bool is_idle = false;
    SHC_TRY(follow_program(window, moved));
    SHC_TRY(window->oldest != NULL ? conclude(window, &is_idle, moved) : SHC_OK);
    if (!is_idle) {
        return SHC_OK;
    }
    for (int i = 0; i < shm->size; i++) {
        *moved |= take_from_proxy(window, &window->sources[(shm->self + i) % shm->size]);
    }
    SHC_TRY(window->device.stream == NULL ? conclude(window, &is_idle, moved) : SHC_OK);
    for (int i = 0; i < shm->size; i++) {
        *moved |= copy_from_mate(window, (shm->self + i) % shm->size);
    }
    return conclude(window, &is_idle, moved);
}

static bool is_busy(const shc_service *service)
{
    return ((const shc_window *)service)->oldest != NULL;
}

static int find_awaited(const shc_window *window)
{
    if (window->oldest->is_held) {
        return -1;
    }
    int taker = window->oldest->parts_left == 0 ? shc_read_awaited_mate(window->oldest) : -1;
    if (taker >= 0) {
        return window->sources[taker].rank;
    }
    const source *end = window->sources + window->comm->shm.size;
    for (const source *from = window->sources; from < end; from++) {
        if (from->copying.read != NULL && !is_published(window, from)) {
            return from->rank;
        }
    }
    for (const source *from = window->sources; from < end; from++) {
        if (from->taking.read != NULL) {
            return from->taking.owners[from->taking.owner];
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
    shc_comm_drain(window->comm, &window->device);
    free(window->strangers);
    free(window);
}

static void find_sources(shc_window *window)
{
    const shc_comm *comm = window->comm;
    int host = comm->placement->seats[comm->rank].host;
    int *next = window->strangers;
    for (int mate = 0; mate < comm->shm.size; mate++) {
        source *from = &window->sources[mate];
        from->desk = shc_panes_desk(&window->panes, mate);
        from->memory = shc_panes_memory(&window->panes, mate);
        from->cache = shc_panes_cache(&window->panes, mate);
        from->rank = shc_comm_mate_rank(comm, mate);
        from->copying = (cursor){.owners = &from->rank, .owner_count = 1};
        const int *proxied = next;
        /* Each host starts with its successor in the ring, so that none is everyone's first. */
        int proxy = from->rank;
        for (int distance = 1; distance < comm->ranks; distance++) {
            int rank =
                comm->placement
                    ->ring[(comm->placement->seats[proxy].position + distance) % comm->ranks];
            if (shc_placement_proxy(comm->placement, host, rank) == proxy) {
                *next++ = rank;
            }
        }
        from->asking = from->taking =
            (cursor){.owners = proxied, .owner_count = (int)(next - proxied)};
    }
}

static shc_status start(shc_comm *comm, const shc_panes *panes, shc_window **result)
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
    window->panes = *panes;
    window->device = panes->is_on_gpu ? comm->gpu.window_device : comm->device;
    find_sources(window);

    shc_engine_enter(comm->engine);
    shc_status status = comm->spans_hosts ? shc_panes_start_relay(panes, &window->relay) : SHC_OK;
    window->published_at = comm->queue.calls;
    shc_comm_add_service(comm, &window->service);
    shc_engine_leave(comm->engine);
    *result = window;
    return status;
}

shc_status shc_window_create(shc_comm *comm, const char *function, const shc_device *device,
                             size_t bytes, shc_window **window)
{
    shc_panes panes;
    SHC_TRY(shc_panes_open(&panes, comm, function, device, bytes));
    return shc_exchange_agree(comm, function, start(comm, &panes, window));
}

char *shc_window_memory(const shc_window *window)
{
    return shc_panes_memory(&window->panes, window->comm->shm.self);
}

void shc_window_mirror(const shc_window *window, const shc_device *device)
{
    if (window->panes.mirror != NULL) {
        shc_device_copy(device, window->panes.mirror, shc_window_memory(window),
                        window->panes.bytes);
    }
}

void shc_window_read(shc_window *window, shc_read *read)
{
    read->is_pending = true;
    shc_read_begin(read, window->comm->ranks, window->comm->shm.self);
    read->next = NULL;
    *(window->oldest != NULL ? &window->newest->next : &window->oldest) = read;
    window->newest = read;
    read->is_held = true;
    window->held = window->held != NULL ? window->held : read;
    if (window->held == read && read->after == NULL) {
        let_go(window);
    }
}

bool shc_window_is_reading(const shc_window *window)
{
    return window->oldest != NULL;
}

static bool is_read(const shc_comm *comm, const void *read)
{
    (void)comm;
    return !((const shc_read *)read)->is_pending;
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
    if (status != SHC_OK) {
        shc_comm_drain(window->comm, &window->device);
    }
    return status;
}

void shc_window_publish(shc_window *window)
{
    window->published_at = window->comm->queue.calls;
    atomic_store(&window->sources[window->comm->shm.self].desk->version, ++window->version);
    shc_shm_ring_all(&window->comm->shm);
}

uint64_t shc_window_version(const shc_window *window)
{
    return window->version;
}

uint64_t shc_window_fetched_bytes(const shc_window *window)
{
    return window->relay != NULL ? shc_relay_fetched_bytes(window->relay) : 0;
}

uint64_t shc_window_copied_bytes(const shc_window *window)
{
    return window->copied_bytes;
}
