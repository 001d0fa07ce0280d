/* Copies by cache lines. Memory bounds them, so the baseline instruction set is enough. */
#include "kernel/copy.h"

#include <string.h>

#include "base/util.h"

#if defined(__x86_64__)
#include <emmintrin.h>

enum {
    VECTORS = SHC_CACHE_LINE / sizeof(__m128i)
};

static inline void copy_line(char *streamed, char *cached, const char *from, size_t at)
{
    __m128i line[VECTORS];
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) {
        line[i] = _mm_loadu_si128((const __m128i *)(from + at) + i);
    }
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) {
        if (streamed != NULL) {
            _mm_stream_si128((__m128i *)(streamed + at) + i, line[i]);
        }
        if (cached != NULL) {
            _mm_storeu_si128((__m128i *)(cached + at) + i, line[i]);
        }
    }
}

/* Either target may be NULL. The first that is not decides where the lines are. */
__attribute__((always_inline)) static inline void copy_lines(char *streamed, char *cached,
                                                             const char *from, size_t bytes)
{
    size_t head =
        shc_min(bytes, -(uintptr_t)(streamed != NULL ? streamed : cached) % SHC_CACHE_LINE);
    size_t tail = bytes - (bytes - head) % SHC_CACHE_LINE;
    for (size_t at = head; at < tail; at += SHC_CACHE_LINE) {
        copy_line(streamed, cached, from, at);
    }
    if (streamed != NULL) {
        memcpy(streamed, from, head);
        memcpy(streamed + tail, from + tail, bytes - tail);
        _mm_sfence(); /* no atomic orders streaming stores */
    }
    if (cached != NULL) {
        memcpy(cached, from, head);
        memcpy(cached + tail, from + tail, bytes - tail);
    }
}

/* glibc uses `rep movsb`, which on AMD's Zen 3 is several times slower when the target lies just
 * past the source within a page. A copy from shared memory to malloc()'s is just that. */
void shc_copy(void *to, const void *from, size_t bytes)
{
    enum {
        PAGE_BYTES = 4096
    };
    size_t lead = ((uintptr_t)to - (uintptr_t)from) % PAGE_BYTES;
    if (lead > 0 && lead < SHC_CACHE_LINE) {
        copy_lines(NULL, to, from, bytes);
    } else {
        memcpy(to, from, bytes);
    }
}

void shc_copy_streaming(void *to, const void *from, size_t bytes)
{
    copy_lines(to, NULL, from, bytes);
}

void shc_copy_twice(void *streamed, void *cached, const void *from, size_t bytes)
{
    copy_lines(streamed, cached, from, bytes);
}
#else
void shc_copy(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

void shc_copy_streaming(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

void shc_copy_twice(void *streamed, void *cached, const void *from, size_t bytes)
{
    memcpy(streamed, from, bytes);
    memcpy(cached, from, bytes);
}
#endif
