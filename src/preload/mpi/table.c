/* Open addressing, at most half full, and with no tombstones. */
#include "preload/mpi/table.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static inline void *put(table *into, uint64_t key)
{
    size_t place = table_place(into, key);
    into->keys[place] = key;
    into->count++;
    return table_at(into, place);
}

static bool grow(table *old)
{
    table grown = {.value_bytes = old->value_bytes,
                   .capacity = old->capacity > 0 ? 2 * old->capacity : 64};
    grown.keys = calloc(grown.capacity, sizeof *grown.keys + grown.value_bytes);
    if (grown.keys == NULL) {
        return false;
    }
    grown.values = (char *)(grown.keys + grown.capacity);
    for (size_t place = 0; place < old->capacity; place++) {
        if (old->keys[place] != 0) {
            memcpy(put(&grown, old->keys[place]), old->values + place * old->value_bytes,
                   old->value_bytes);
        }
    }
    free(old->keys);
    old->capacity = grown.capacity;
    old->keys = grown.keys;
    old->values = grown.values;
    return true;
}

void *table_add(table *into, uint64_t key)
{
    return 2 * into->count < into->capacity || grow(into) ? put(into, key) : NULL;
}

/* Each later key of the run moves into the gap, unless that would put it before its home. */
void table_remove(table *from, const void *value)
{
    size_t mask = from->capacity - 1;
    size_t gap = (size_t)((const char *)value - from->values) / from->value_bytes;
    for (size_t place = (gap + 1) & mask; from->keys[place] != 0; place = (place + 1) & mask) {
        if (((place - table_home(from, from->keys[place])) & mask) >= ((place - gap) & mask)) {
            from->keys[gap] = from->keys[place];
            memcpy(table_at(from, gap), table_at(from, place), from->value_bytes);
            gap = place;
        }
    }
    from->keys[gap] = 0;
    from->count--;
}

void table_clear(table *all)
{
    free(all->keys);
    *all = (table){.value_bytes = all->value_bytes};
}
