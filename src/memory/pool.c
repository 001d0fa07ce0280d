/* A cache of device allocations. */
#include "memory/pool.h"

#include <stdlib.h>

#include "base/error.h"

static size_t *class_of(shc_pool *pool, size_t bytes)
{
    return &pool->class_bytes[__builtin_clzll(bytes | 1)];
}

void shc_pool_expect(shc_pool *pool, size_t bytes)
{
    *class_of(pool, bytes) = shc_max(*class_of(pool, bytes), bytes);
}

static shc_status grow(shc_pool *pool, size_t bytes, shc_block **result)
{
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
    *block = (shc_block){.memory = memory, .bytes = bytes, .next = pool->blocks};
    pool->blocks = block;
    pool->bytes += bytes;
    *result = block;
    return SHC_OK;
}

shc_status shc_pool_take(shc_pool *pool, size_t bytes, shc_block **result)
{
    size_t class_bytes = *class_of(pool, bytes);
    shc_block *block = pool->blocks;
    while (block != NULL && (block->taken || block->bytes != class_bytes)) {
        block = block->next;
    }
    if (block == NULL) {
        SHC_TRY(grow(pool, class_bytes, &block));
    }
    block->taken = true;
    *result = block;
    return SHC_OK;
}

void shc_pool_give(shc_block **block)
{
    if (*block != NULL) {
        (*block)->taken = false;
        *block = NULL;
    }
}

void shc_pool_clear(shc_pool *pool)
{
    while (pool->blocks != NULL) {
        shc_block *block = pool->blocks;
        pool->blocks = block->next;
        shc_device_free(pool->device, block->memory, block->bytes);
        free(block);
    }
    pool->bytes = 0;
}
