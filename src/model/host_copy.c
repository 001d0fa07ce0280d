/* A directory in shared memory, with an entry for each group, before the room for their copies. */
#include "model/host_copy.h"

#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "engine/exchange.h"

/* The lock is held for microseconds, unless its holder has been stopped. */
#define LOCK_PATIENCE_NS (100 * SHC_MILLISECOND)

enum {
    PAGE_BYTES = 4096
};

typedef struct entry {
    /* Raised only under the lock. Lowering it is a release, which pairs with the acquire of whoever
     * takes the place over. */
    _Atomic int32_t users;
    shc_shared_read read;
    uint64_t version;
    size_t offset;
    size_t bytes; /* 0 if the group has no copy */
} entry;

typedef struct shc_copy_directory {
    _Atomic bool is_locked; /* guards the rest */
    size_t next_offset;     /* places are taken in a circle, so the oldest copies go first */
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
    copies->mate = comm->shm.self;
    return SHC_OK;
}

static size_t directory_bytes(int groups)
{
    return shc_round_up(sizeof(shc_copy_directory) + (size_t)groups * sizeof(entry), PAGE_BYTES);
}

shc_status shc_host_copies_imagine(shc_host_copies *copies, size_t bytes, int groups)
{
    copies->groups = groups;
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
    copies->groups = groups;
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

static bool overlaps(const entry *e, size_t offset, size_t bytes)
{
    return e->bytes > 0 && e->offset < offset + bytes && offset < e->offset + e->bytes;
}

/* The first place from `offset` on that no rank uses, or 0. */
static size_t find_place(const shc_host_copies *copies, size_t offset, size_t bytes)
{
    const entry *entries = copies->directory->entries;
    for (size_t tried = 0; tried != offset;) {
        tried = offset;
        for (const entry *e = entries; e < entries + copies->groups; e++) {
            if (overlaps(e, offset, bytes) &&
                atomic_load_explicit(&e->users, memory_order_acquire) > 0) {
                offset = e->offset + e->bytes;
            }
        }
    }
    return offset + bytes <= copies->segment_bytes ? offset : 0;
}

static bool make_entry(shc_host_copies *copies, entry *made, uint64_t version, size_t bytes)
{
    shc_copy_directory *directory = copies->directory;
    size_t offset =
        find_place(copies, shc_max(directory->next_offset, copies->first_offset), bytes);
    offset = offset != 0 ? offset : find_place(copies, copies->first_offset, bytes);
    if (offset == 0) {
        return false;
    }
    for (entry *e = directory->entries; e < directory->entries + copies->groups; e++) {
        e->bytes = overlaps(e, offset, bytes) ? 0 : e->bytes;
    }
    directory->next_offset = offset + bytes;
    made->version = version;
    made->offset = offset;
    made->bytes = bytes;
    made->read.mate = copies->mate;
    atomic_store(&made->read.is_done, false);
    return true;
}

bool shc_host_copy_take(shc_host_copies *copies, int group, uint64_t version, size_t bytes,
                        shc_host_copy *copy)
{
    shc_copy_directory *directory = copies->directory;
    if (directory == NULL || !lock(directory)) {
        return false;
    }
    entry *e = &directory->entries[group];
    bool exists = e->bytes > 0 && e->version == version;
    bool is_taken = exists || make_entry(copies, e, version, bytes);
    if (is_taken) {
        atomic_fetch_add_explicit(&e->users, 1, memory_order_relaxed);
        *copy = (shc_host_copy){.data = copies->view + e->offset,
                                .destination = exists ? NULL : (char *)directory + e->offset,
                                .read = &e->read};
    }
    atomic_store_explicit(&directory->is_locked, false, memory_order_release);
    return is_taken;
}

void shc_host_copy_give(shc_host_copies *copies, int group)
{
    atomic_fetch_sub_explicit(&copies->directory->entries[group].users, 1, memory_order_release);
}
