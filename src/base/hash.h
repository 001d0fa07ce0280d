/* A 64-bit running hash. It finds accidental differences, and is no defence against made ones. */
#ifndef SHC_BASE_HASH_H
#define SHC_BASE_HASH_H

#include <stdint.h>
#include <string.h>

/* For a given `hash`, different words always give different results. */
static inline uint64_t shc_hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0xbf58476d1ce4e5b9) + UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ (hash >> 29)) * UINT64_C(0x94d049bb133111eb);
    return hash ^ (hash >> 32);
}

static inline uint64_t shc_hash_text(uint64_t hash, const char *text)
{
    size_t length = strlen(text);
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, text + at, length - at < sizeof word ? length - at : sizeof word);
        hash = shc_hash_word(hash, word);
    }
    return shc_hash_word(hash, length);
}

#endif
