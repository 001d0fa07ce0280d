/* Copies, for where memcpy() is not the fastest. Ranges may have any alignment, and never overlap.
 */
#ifndef SHC_KERNEL_COPY_H
#define SHC_KERNEL_COPY_H

#include <stdbool.h>
#include <stddef.h>

__attribute__((nonnull)) void shc_copy(void *to, const void *from, size_t bytes);

/* With stores that go past the cache, where the CPU has them. A later release by this thread
 * publishes the bytes, as it would plain stores. */
__attribute__((nonnull)) void shc_copy_streaming(void *to, const void *from, size_t bytes);

/* That, and in the same pass a plain copy to `also`. */
__attribute__((nonnull)) void shc_copy_twice(void *to, void *also, const void *from, size_t bytes);

#endif
