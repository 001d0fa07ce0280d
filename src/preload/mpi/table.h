/* A hash table from words, such as MPI's handles, to values of one size. */
#ifndef SHC_PRELOAD_TABLE_H
#define SHC_PRELOAD_TABLE_H

#include <stddef.h>
#include <stdint.h>

/* It starts as TABLE_OF(type). No key is 0. Values move whenever one is added or removed. */
typedef struct table {
    size_t value_bytes; /* a multiple of 8 */
    size_t count;
    size_t capacity; /* 0, or a power of two */
    uint64_t *keys;
    char *values;
} table;

#define TABLE_OF(type)              \
    {                               \
        .value_bytes = sizeof(type) \
    }

static inline size_t table_home(const table *in, uint64_t key)
{
    return (key * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (in->capacity - 1);
}

/* Where the key is, or else where it would go. The table is not empty. */
static inline size_t table_place(const table *in, uint64_t key)
{
    size_t place = table_home(in, key);
    while (in->keys[place] != key && in->keys[place] != 0) {
        place = (place + 1) & (in->capacity - 1);
    }
    return place;
}

/* NULL for a free place. */
static inline void *table_at(const table *in, size_t place)
{
    return in->keys[place] != 0 ? in->values + place * in->value_bytes : NULL;
}

static inline void *table_find(const table *in, uint64_t key)
{
    return in->count > 0 ? table_at(in, table_place(in, key)) : NULL;
}

/* The key is not there yet. Returns its value, which is not initialised, or NULL for want of
 * memory.
 */
void *table_add(table *into, uint64_t key);

void table_remove(table *from, const void *value);

void table_clear(table *all);

#endif
