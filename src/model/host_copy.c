/* A directory in shared memory, with an entry for each group, before the room for their copies. */
#include "model/host_copy.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/exchange.h"

/* The lock is held for microseconds, unless its holder has been stopped. */
#define LOCK_PATIENCE_NS (100 * SHC_MILLISECOND)

enum {
    PAGE_BYTES = 4096,
    MOST_PASSED = 64 /* copies in use that one search for room passes, with the lock held */
};

/* Those that have a copy form a ring, in the order of their addresses. */
typedef struct entry {
    /* Raised only under the lock. Lowering it is a release, which pairs with the acquire of whoever
     * takes the place over. */
    _Atomic int32_t users;
    int32_t next;
    int32_t previous;
    shc_shared_read read;
    uint64_t version;
    size_t offset; /* in the room */
    size_t bytes;  /* 0 if the group has no copy */
} entry;

/* Starts as zeros. Entry 0 stands for both ends of the room, and group g has entry 1 + g. */
typedef struct shc_copy_directory {
    _Atomic bool is_locked; /* guards the rest */
    int32_t hand;           /* the next search starts after it, so the oldest copies go first */
    entry entries[];
} shc_copy_directory;

static shc_status find_segment(shc_host_copies *copies, const shc_comm *comm, int region)
{
    if (comm->shm.size == 1) {
        return SHC_OK;
    }
    const shc_segment *segment = comm->heap.regions[region][0];
    SHC_TRY(shc_segment_view(segment, &copies->view));
    copies->directory = (shc_copy_directory *)segment->base;
    copies->segment_bytes = segment->key.bytes;
    return SHC_OK;
}

static size_t directory_bytes(int groups)
{
    return shc_round_up(sizeof(shc_copy_directory) + (1 + (size_t)groups) * sizeof(entry),
                        PAGE_BYTES);
}

shc_status shc_host_copies_imagine(shc_host_copies *copies, size_t bytes, int groups)
{
    copies->first_offset = directory_bytes(groups);
    copies->segment_bytes = copies->first_offset + bytes;
    copies->directory = calloc(1, copies->first_offset);
    copies->view = (const char *)copies->directory;
    return copies->directory != NULL
               ? SHC_OK
               : shc_fail(SHC_ERR_MEMORY, "out of memory for the copies of %d groups", groups);
}

shc_status shc_host_copies_open(shc_host_copies *copies, shc_comm *comm, const char *function,
                                size_t bytes, int groups)
{
    copies->first_offset = directory_bytes(groups);
    bool provides = comm->shm.self == 0 && comm->shm.size > 1;
    int region;
    SHC_TRY(shc_heap_share(comm, function, provides ? copies->first_offset + bytes : 0,
                           SHC_SEGMENT_CONTROL, &region));
    return shc_exchange_agree(comm, function, find_segment(copies, comm, region));
}

void shc_host_copies_close(shc_host_copies *copies)
{
    shc_segment_unview(copies->view, copies->segment_bytes);
}

static bool lock(shc_copy_directory *directory)
{
    uint64_t deadline_ns = 0;
    while (atomic_exchange_explicit(&directory->is_locked, true, memory_order_acquire)) {
        deadline_ns = deadline_ns != 0 ? deadline_ns : shc_now_ns() + LOCK_PATIENCE_NS;
        if (shc_now_ns() > deadline_ns) {
            return false;
        }
        sched_yield();
    }
    return true;
}

static void drop_copy(shc_copy_directory *directory, int32_t index)
{
    entry *e = &directory->entries[index];
    directory->entries[e->previous].next = e->next;
    directory->entries[e->next].previous = e->previous;
    directory->hand = directory->hand == index ? e->previous : directory->hand;
    e->bytes = 0;
}

static size_t end_of(const entry *e)
{
    return e->offset + e->bytes;
}

/* Moves the hand on until no rank uses the `bytes` that follow it. Returns the first entry beyond
 * those, or -1. */
static int32_t find_place(const shc_host_copies *copies, size_t bytes)
{
    shc_copy_directory *directory = copies->directory;
    const entry *entries = directory->entries;
    size_t room = copies->segment_bytes - copies->first_offset;
    int32_t at = directory->hand;
    for (int laps = 0, passed = 0; laps < 2 && passed < MOST_PASSED && bytes <= room;) {
        at = entries[at].next;
        if (end_of(&entries[directory->hand]) + bytes <= (at != 0 ? entries[at].offset : room)) {
            return at;
        }
        if (at == 0 || atomic_load_explicit(&entries[at].users, memory_order_acquire) > 0) {
            directory->hand = at;
            laps += at == 0;
            passed++;
        }
    }
    return -1;
}

static bool make_copy(shc_host_copies *copies, int32_t index, uint64_t version, size_t bytes)
{
    shc_copy_directory *directory = copies->directory;
    entry *made = &directory->entries[index];
    if (made->bytes > 0) { /* of an earlier version, which has no users */
        drop_copy(directory, index);
    }
    int32_t next = find_place(copies, bytes);
    if (next < 0) {
        return false;
    }
    entry *before = &directory->entries[directory->hand];
    while (before->next != next) {
        drop_copy(directory, before->next);
    }
    made->previous = directory->hand;
    made->next = next;
    before->next = directory->entries[next].previous = directory->hand = index;
    made->version = version;
    made->offset = end_of(before);
    made->bytes = bytes;
    memset(&made->read, 0, sizeof made->read);
    return true;
}

bool shc_host_copy_take(shc_host_copies *copies, int group, uint64_t version, size_t bytes,
                        shc_host_copy *copy)
{
    shc_copy_directory *directory = copies->directory;
    if (directory == NULL || bytes == 0 || !lock(directory)) {
        return false;
    }
    entry *e = &directory->entries[1 + group];
    bool exists = e->bytes > 0 && e->version == version;
    bool is_taken = exists || make_copy(copies, 1 + group, version, bytes);
    if (is_taken) {
        atomic_fetch_add_explicit(&e->users, 1, memory_order_relaxed);
        size_t offset = copies->first_offset + e->offset;
        *copy = (shc_host_copy){.data = copies->view + offset,
                                .destination = (char *)directory + offset,
                                .is_new = !exists,
                                .read = &e->read};
    }
    atomic_store_explicit(&directory->is_locked, false, memory_order_release);
    return is_taken;
}

void shc_host_copy_give(shc_host_copies *copies, int group)
{
    entry *e = &copies->directory->entries[1 + group];
    atomic_fetch_sub_explicit(&e->users, 1, memory_order_release);
}
