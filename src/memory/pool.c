/* A cache of device allocations. */
#include "memory/pool.h"

#include <stdlib.h>

#include "base/error.h"

static shc_size_class *class_of(shc_pool *pool, size_t bytes)
{
    return &pool->classes[__builtin_clzll(bytes | 1)];
}

void shc_pool_expect(shc_pool *pool, size_t bytes)
{
    shc_size_class *size_class = class_of(pool, bytes);
    size_class->bytes = shc_max(size_class->bytes, bytes);
}

static shc_status grow(shc_pool *pool, shc_size_class *size_class, shc_block **result)
{
    size_t bytes = size_class->bytes;
    shc_block *block = malloc(sizeof *block);
    if (block == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a buffer of %zu bytes", bytes);
    }
    char *memory;
    shc_status status = shc_device_allocate(pool->device, bytes, &memory);
    if (status != SHC_OK) {
        free(block);
        return status;
    }
    *block = (shc_block){
        .memory = memory, .bytes = bytes, .size_class = size_class, .next = pool->blocks};
    pool->blocks = block;
    pool->bytes += bytes;
    *result = block;
    return SHC_OK;
}

shc_status shc_pool_take(shc_pool *pool, size_t bytes, shc_block **result)
{
    shc_size_class *size_class = class_of(pool, bytes);
    if (size_class->spares == NULL) {
        return grow(pool, size_class, result);
    }
    *result = size_class->spares;
    size_class->spares = (*result)->next_spare;
    return SHC_OK;
}

void shc_pool_give(shc_block **block)
{
    if (*block != NULL) {
        (*block)->next_spare = (*block)->size_class->spares;
        (*block)->size_class->spares = *block;
        *block = NULL;
    }
}

void shc_pool_clear(shc_pool *pool)
{
    while (pool->blocks != NULL) {
        shc_block *block = pool->blocks;
        pool->blocks = block->next;
        block->size_class->spares = NULL;
        shc_device_free(pool->device, block->memory, block->bytes);
        free(block);
    }
    pool->bytes = 0;
}
