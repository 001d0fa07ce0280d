/* Loads and stores of under 16 bytes, for instruction sets that cannot mask single bytes. Each set
 * bit of the length is one move. They stay in registers: a vector that is assembled in memory
 * stalls the load that reads it back. */
#ifndef SHC_KERNEL_VECTOR_PART_H
#define SHC_KERNEL_VECTOR_PART_H

#include <string.h>

#include "kernel/vector.h"

typedef uint64_t two_words __attribute__((vector_size(16)));

VECTOR_INLINE uint64_t load_word(const uint8_t *from, size_t bytes)
{
    uint64_t word = 0;
    memcpy(&word, from, bytes);
    return word;
}

VECTOR_INLINE two_words load_under_16(const uint8_t *from, size_t bytes)
{
    uint64_t last = 0;
    if (bytes & 1) {
        last = from[bytes & 14];
    }
    if (bytes & 2) {
        last = last << 16 | load_word(from + (bytes & 12), 2);
    }
    if (bytes & 4) {
        last = last << 32 | load_word(from + (bytes & 8), 4);
    }
    return bytes & 8 ? (two_words){load_word(from, 8), last} : (two_words){last, 0};
}

VECTOR_INLINE void store_under_16(uint8_t *to, two_words value, size_t bytes)
{
    uint64_t word = value[0];
    if (bytes & 8) {
        memcpy(to, &word, 8);
        word = value[1];
    }
    if (bytes & 4) {
        memcpy(to + (bytes & 8), &word, 4);
        word >>= 32;
    }
    if (bytes & 2) {
        memcpy(to + (bytes & 12), &word, 2);
        word >>= 16;
    }
    if (bytes & 1) {
        to[bytes & 14] = (uint8_t)word;
    }
}

#endif
