/* Copies by cache lines. Memory bounds them, so the baseline instruction set is enough. */
#include "kernel/copy.h"

#include <string.h>

#include "base/util.h"

#if defined(__x86_64__)
#include <emmintrin.h>

enum {
    VECTORS = SHC_CACHE_LINE / sizeof(__m128i)
};

static inline void copy_line(char *to, bool streams, char *also, const char *from, size_t at)
{
    __m128i line[VECTORS];
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) {
        line[i] = _mm_loadu_si128((const __m128i *)(from + at) + i);
    }
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) {
        if (streams) {
            _mm_stream_si128((__m128i *)(to + at) + i, line[i]);
        } else {
            _mm_store_si128((__m128i *)(to + at) + i, line[i]);
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < VECTORS; i++) {
        if (also != NULL) {
            _mm_storeu_si128((__m128i *)(also + at) + i, line[i]);
        }
    }
}

/* The lines are those of `to`. Each caller gets a loop of its own, with no test left in it. */
__attribute__((always_inline)) static inline void copy_lines(char *to, bool streams, char *also,
                                                             const char *from, size_t bytes)
{
    size_t head = shc_min(bytes, -(uintptr_t)to % SHC_CACHE_LINE);
    size_t tail = bytes - (bytes - head) % SHC_CACHE_LINE;
    for (size_t at = head; at < tail; at += SHC_CACHE_LINE) {
        copy_line(to, streams, also, from, at);
    }
    memcpy(to, from, head);
    memcpy(to + tail, from + tail, bytes - tail);
    if (also != NULL) {
        memcpy(also, from, head);
        memcpy(also + tail, from + tail, bytes - tail);
    }
    if (streams) {
        _mm_sfence(); /* no atomic orders streaming stores */
    }
}

/* glibc uses `rep movsb`, which on AMD's Zen 3 is several times slower when the target lies just
 * past the source within a page. A copy from shared memory to malloc()'s is just that. */
void shc_copy(void *to, const void *from, size_t bytes)
{
    enum {
        PAGE_BYTES = 4096,
        LEAST_STRING_BYTES = 2048 /* glibc has loops for less */
    };
    size_t lead = ((uintptr_t)to - (uintptr_t)from) % PAGE_BYTES;
    if (bytes >= LEAST_STRING_BYTES && lead > 0 && lead < SHC_CACHE_LINE) {
        copy_lines(to, false, NULL, from, bytes);
    } else {
        memcpy(to, from, bytes);
    }
}

void shc_copy_streaming(void *to, const void *from, size_t bytes)
{
    copy_lines(to, true, NULL, from, bytes);
}

void shc_copy_twice(void *to, void *also, const void *from, size_t bytes)
{
    copy_lines(to, true, also, from, bytes);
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

void shc_copy_twice(void *to, void *also, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
    memcpy(also, from, bytes);
}
#endif
