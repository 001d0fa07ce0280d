/* A best-fit cache of device allocations. */
#include "memory/pool.h"

#include <stdlib.h>

#include "base/error.h"

/* A small request that sat in a far larger block would force a second large one. */
static bool suits(const shc_block *block, size_t bytes)
{
    return !block->taken && block->bytes >= bytes && block->bytes / 2 <= bytes;
}

static shc_status grow(shc_pool *pool, size_t bytes, shc_block **result)
{
    shc_block *block = malloc(sizeof *block);
    if (block == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a buffer of %zu bytes", bytes);
    }
    char *memory;
    shc_status status = pool->device->allocate(bytes, &memory);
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
    shc_block *best = NULL;
    for (shc_block *block = pool->blocks; block != NULL; block = block->next) {
        if (suits(block, bytes) && (best == NULL || block->bytes < best->bytes)) {
            best = block;
        }
    }
    if (best == NULL) {
        SHC_TRY(grow(pool, bytes, &best));
    }
    best->taken = true;
    *result = best;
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
        pool->device->free(block->memory, block->bytes);
        free(block);
    }
    pool->bytes = 0;
}
