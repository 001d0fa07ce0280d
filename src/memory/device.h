/* All that is ever done to the data in a buffer. The engine and the model only compute addresses
 * and call these, so another kind of memory needs another table, and no other engine. */
#ifndef SHC_MEMORY_DEVICE_H
#define SHC_MEMORY_DEVICE_H

#include "kernel/kernel.h"

typedef struct shc_device {
    /* Zeroed and page-aligned. Memory that is never written takes up no room. */
    shc_status (*allocate)(size_t bytes, char **memory);
    void (*free)(void *memory, size_t bytes);
    void (*zero)(void *to, size_t bytes);
    void (*copy)(void *to, const void *from, size_t bytes);
    void (*reduce)(const shc_reduction *reduction);
} shc_device;

shc_device shc_host_device(const shc_kernel *kernel);

#endif
