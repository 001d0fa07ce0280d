/* The table of all memory that the driver knows, in the order of its addresses. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/sim/state.h"

sim_region **sim_regions;
size_t sim_region_count;
uint64_t sim_newest_id;

static pthread_cond_t left = PTHREAD_COND_INITIALIZER;

/* The place of the first region that ends after the address. */
static size_t find_place(const void *address)
{
    size_t low = 0;
    size_t high = sim_region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)sim_regions[middle]->base + sim_regions[middle]->bytes <=
            (uintptr_t)address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

sim_region *sim_find_overlap(const void *address, size_t bytes)
{
    size_t place = find_place(address);
    if (place == sim_region_count ||
        (uintptr_t)sim_regions[place]->base >= (uintptr_t)address + bytes) {
        return NULL;
    }
    return sim_regions[place];
}

sim_region *sim_find_region(const void *address)
{
    sim_region *region = sim_find_overlap(address, 1);
    return region != NULL && !region->is_ending ? region : NULL;
}

static sim_counter counter_of(const sim_region *region)
{
    switch (region->memory) {
    case SIM_IMPORTED:
        return SIM_LIVE_MAPPINGS;
    case SIM_REGISTERED:
        return SIM_LIVE_REGISTRATIONS;
    default:
        return SIM_LIVE_ALLOCATIONS;
    }
}

sim_region *sim_add_region(sim_region region)
{
    if (sim_find_overlap(region.base, region.bytes) != NULL) {
        sim_die("the program has unmapped memory near %p that is still registered",
                (void *)region.base);
    }
    sim_region *added = sim_allocate(sizeof(*added));
    *added = region;
    added->id = ++sim_newest_id;
    added->context = region.memory == SIM_POOL ? NULL : sim_current();
    added->device = sim_current()->device;
    size_t place = find_place(region.base);
    sim_regions = sim_grow(sim_regions, sim_region_count, sizeof(*sim_regions));
    memmove(&sim_regions[place + 1], &sim_regions[place],
            (sim_region_count++ - place) * sizeof(*sim_regions));
    sim_regions[place] = added;
    sim_add(sim_self(), counter_of(added), 1);
    return added;
}

void sim_leave_region(sim_region *region)
{
    if (--region->users == 0 && region->is_ending) {
        pthread_cond_broadcast(&left);
    }
}

void sim_end_region(sim_region *region)
{
    region->is_ending = true;
    while (region->users > 0) {
        sim_sleep(&left, SIM_NEVER);
    }
    size_t place = find_place(region->base);
    memmove(&sim_regions[place], &sim_regions[place + 1],
            (--sim_region_count - place) * sizeof(*sim_regions));
    if (sim_is_on_device(region)) {
        sim_unback(region);
    } else if (region->memory != SIM_REGISTERED) {
        munmap(region->base, region->bytes);
    }
    sim_add(sim_self(), counter_of(region), -1);
    free(region);
}

void sim_end_regions(CUcontext context)
{
    size_t place = 0;
    while (place < sim_region_count) {
        if (sim_regions[place]->context == context && !sim_regions[place]->is_ending) {
            sim_end_region(sim_regions[place]);
            place = 0; /* the table may have changed meanwhile */
        } else {
            place++;
        }
    }
}
