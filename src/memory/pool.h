/* Large buffers that are used again and again. Sizes with the same highest bit form a class, whose
 * blocks are all alike. So a pool has all it needs after one training step, and from then on makes
 * no system call. It has no lock of its own. */
#ifndef SHC_MEMORY_POOL_H
#define SHC_MEMORY_POOL_H

#include "memory/device.h"

typedef struct shc_block {
    char *memory;
    size_t bytes;
    struct shc_size_class *size_class;
    struct shc_block *next; /* in the pool */
    struct shc_block *next_spare;
} shc_block;

typedef struct shc_size_class {
    size_t bytes;
    shc_block *spares; /* the last that was given back is first, and may still be in the cache */
} shc_size_class;

/* Starts as a device and zeros, and must not move once it has a block. */
typedef struct shc_pool {
    const shc_device *device;
    shc_block *blocks;
    size_t bytes; /* of all blocks, taken or not */
    shc_size_class classes[64];
} shc_pool;

/* Announces a size, before any block is taken. */
void shc_pool_expect(shc_pool *pool, size_t bytes);

/* A block for an announced size other than 0, with undefined contents. */
shc_status shc_pool_take(shc_pool *pool, size_t bytes, shc_block **result);

/* Returns *block, if there is one, and sets it to NULL. */
void shc_pool_give(shc_block **block);

/* Frees every block, taken or not. */
void shc_pool_clear(shc_pool *pool);

#endif
