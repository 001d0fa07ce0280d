/* Device memory. Its addresses lie in an arena that the host can never touch. Its bytes are in one
 * sparse file, of which each allocation has an extent, mapped where only the simulator looks. An
 * importer maps the same extent, so what the two must agree on is at the head of it. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "cuda/sim/state.h"

#define ARENA_BYTES ((size_t)128 << 30)
#define ALIGNMENT ((size_t)64 << 10) /* a whole number of pages, on any machine */
#define CHUNK_BYTES ((size_t)128 << 10)
#define WINDOW_CHUNKS 64 /* on each side of what was asked for */
#define POISON_DEADLINE_NS 10000000000

/* Memory is poisoned a chunk at a time, when it is first used. */
enum {
    UNTOUCHED,
    BEING_POISONED,
    READY
};

typedef struct sim_extent {
    _Atomic uint64_t tag; /* of the allocation that has it now; it orders nothing */
    atomic_uchar chunks[];
} sim_extent;

uint64_t sim_process;
int sim_arena_file = -1;

static char *arena;
static struct sigaction earlier_action;

static size_t round_up(size_t bytes, size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

static size_t chunk_count(size_t bytes)
{
    return round_up(bytes, CHUNK_BYTES) / CHUNK_BYTES;
}

/* In the arena, this is a gap between allocations. */
static size_t head_bytes(size_t bytes)
{
    return round_up(sizeof(sim_extent) + chunk_count(bytes), ALIGNMENT);
}

static size_t extent_bytes(size_t bytes)
{
    return head_bytes(bytes) + round_up(bytes, ALIGNMENT);
}

static uint64_t tag_of(const sim_origin *origin)
{
    return origin->process + origin->id;
}

bool sim_is_in_arena(const void *address)
{
    return arena != NULL && (uintptr_t)address - (uintptr_t)arena < ARENA_BYTES;
}

/* ---- The host's touch ---- */

static void report_touch(const void *address)
{
    char text[] = "simulated CUDA: the host touched device memory at 0x0000000000000000\n";
    char *digit = &text[sizeof(text) - 3];
    for (uintptr_t rest = (uintptr_t)address; rest != 0; rest /= 16) {
        *digit-- = "0123456789abcdef"[rest % 16];
    }
    (void)!write(STDERR_FILENO, text, sizeof(text) - 1);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    if (info->si_code > 0 && sim_is_in_arena(info->si_addr)) {
        report_touch(info->si_addr);
    }
    if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
        sigaction(number, &earlier_action, NULL);
        raise(number);
    } else if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else {
        earlier_action.sa_handler(number);
    }
}

void sim_name_arena(char *name, size_t capacity, uint64_t process)
{
    snprintf(name, capacity, "simulated-gpu-%016" PRIx64, process);
}

CUresult sim_open_arena(void)
{
    SIM_REQUIRE(getrandom(&sim_process, sizeof(sim_process), 0) == sizeof(sim_process),
                OPERATING_SYSTEM, "getrandom() failed");
    char name[64];
    sim_name_arena(name, sizeof(name), sim_process);
    int file = memfd_create(name, MFD_CLOEXEC);
    SIM_REQUIRE(file >= 0, OPERATING_SYSTEM, "memfd_create() failed");
    void *addresses = MAP_FAILED;
    if (ftruncate(file, ARENA_BYTES) == 0) {
        addresses = mmap(NULL, ARENA_BYTES + ALIGNMENT, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    if (addresses == MAP_FAILED) {
        close(file);
    }
    SIM_REQUIRE(addresses != MAP_FAILED, OUT_OF_MEMORY, "there is no room for the arena");
    arena = (char *)addresses + (round_up((uintptr_t)addresses, ALIGNMENT) - (uintptr_t)addresses);
    sim_arena_file = file;
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &earlier_action);
    return CUDA_SUCCESS;
}

/* ---- Extents ---- */

/* Takes the first gap that fits, so that addresses are soon used again. */
static CUresult place(sim_region *region, size_t *offset)
{
    SIM_REQUIRE(region->bytes < ARENA_BYTES, OUT_OF_MEMORY, "it is larger than the arena");
    size_t needed = extent_bytes(region->bytes);
    *offset = 0;
    for (size_t i = 0; i < sim_region_count; i++) {
        const sim_region *other = sim_regions[i];
        if (sim_is_on_device(other)) {
            size_t start = (size_t)(other->base - arena) - head_bytes(other->bytes);
            if (*offset + needed <= start) {
                break;
            }
            *offset = start + extent_bytes(other->bytes);
        }
    }
    SIM_REQUIRE(*offset + needed <= ARENA_BYTES, OUT_OF_MEMORY, "the arena is full");
    region->base = arena + *offset + head_bytes(region->bytes);
    return CUDA_SUCCESS;
}

static CUresult map_extent(sim_region *region, int file)
{
    size_t bytes = extent_bytes(region->bytes);
    region->extent =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)region->origin.offset);
    SIM_REQUIRE(region->extent != MAP_FAILED, OUT_OF_MEMORY, "mmap() failed");
    madvise(region->extent, bytes, MADV_DONTDUMP);
    return CUDA_SUCCESS;
}

CUresult sim_back_allocation(sim_region *region)
{
    size_t offset;
    SIM_TRY(place(region, &offset));
    region->origin = (sim_origin){sim_process, sim_newest_id + 1, offset, region->bytes};
    SIM_TRY(map_extent(region, sim_arena_file));
    /* An importer's late write may have landed here. */
    memset(region->extent, UNTOUCHED, sizeof(sim_extent) + chunk_count(region->bytes));
    atomic_store(&region->extent->tag, tag_of(&region->origin));
    return CUDA_SUCCESS;
}

CUresult sim_back_import(sim_region *region, int file)
{
    size_t offset;
    SIM_TRY(place(region, &offset));
    SIM_REQUIRE(region->origin.offset <= ARENA_BYTES - extent_bytes(region->bytes), INVALID_HANDLE,
                "the handle is damaged");
    SIM_TRY(map_extent(region, file));
    bool is_freed = sim_owner_has_freed(region);
    if (is_freed) {
        sim_unback(region);
    }
    SIM_REQUIRE(!is_freed, INVALID_HANDLE, "the exporter has freed that memory");
    return CUDA_SUCCESS;
}

void sim_unback(sim_region *region)
{
    size_t bytes = extent_bytes(region->bytes);
    if (region->memory != SIM_IMPORTED) {
        atomic_store(&region->extent->tag, 0);
        fallocate(sim_arena_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  (off_t)region->origin.offset, (off_t)bytes);
    }
    munmap(region->extent, bytes);
}

bool sim_owner_has_freed(const sim_region *region)
{
    return region->memory == SIM_IMPORTED &&
           atomic_load_explicit(&region->extent->tag, memory_order_relaxed) !=
               tag_of(&region->origin);
}

/* ---- Poison ---- */

static char *contents(const sim_region *region)
{
    return (char *)region->extent + head_bytes(region->bytes);
}

/* Pairs with the store in poison(). */
static bool is_ready(const sim_region *region, size_t chunk)
{
    return atomic_load(&region->extent->chunks[chunk]) == READY;
}

/* Another process may be at it, and may die or free the memory before it is done. */
static void poison(const sim_region *region, size_t chunk)
{
    atomic_uchar *state = &region->extent->chunks[chunk];
    int64_t deadline_ns = sim_now_ns() + POISON_DEADLINE_NS;
    unsigned char seen = UNTOUCHED;
    while (!atomic_compare_exchange_strong(state, &seen, BEING_POISONED)) {
        if (seen == READY || sim_owner_has_freed(region) || sim_now_ns() > deadline_ns) {
            return;
        }
        seen = UNTOUCHED;
        usleep(50);
    }
    size_t rest = region->bytes - chunk * CHUNK_BYTES;
    memset(contents(region) + chunk * CHUNK_BYTES, SIM_POISON,
           rest < CHUNK_BYTES ? rest : CHUNK_BYTES);
    atomic_store(state, READY);
}

sim_window sim_open_window(const sim_region *region, const char *address, size_t bytes)
{
    size_t offset = (size_t)(address - region->base);
    size_t first = offset / CHUNK_BYTES;
    size_t end = chunk_count(offset + bytes);
    size_t count = chunk_count(region->bytes);
    sim_hide();
    for (size_t chunk = first; chunk < end; chunk++) {
        if (!is_ready(region, chunk)) {
            poison(region, chunk);
        }
    }
    for (int i = 0; i < WINDOW_CHUNKS && first > 0 && is_ready(region, first - 1); i++) {
        first--;
    }
    for (int i = 0; i < WINDOW_CHUNKS && end < count && is_ready(region, end); i++) {
        end++;
    }
    sim_show();
    size_t start = first * CHUNK_BYTES;
    size_t stop = end == count ? region->bytes : end * CHUNK_BYTES;
    return (sim_window){region->base + start, stop - start, contents(region) + start};
}
