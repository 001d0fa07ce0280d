/* Small things that every layer needs. */
#ifndef SHC_BASE_UTIL_H
#define SHC_BASE_UTIL_H

#include <stdbool.h>
#include <stddef.h>

#include "shardcoll.h"

/* Marks what only shardcoll's own libraries and tools may call. Each such name is also listed in
 * the private node of libshardcoll.map. */
#define SHC_PRIVATE __attribute__((visibility("default")))

#define SHC_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define SHC_CACHE_LINE 64

static inline size_t shc_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t shc_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t shc_divide_up(size_t value, size_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline size_t shc_round_up(size_t value, size_t multiple)
{
    return shc_divide_up(value, multiple) * multiple;
}

/* Makes room for `needed` elements in the array that `array` points to, whose pointer may be NULL.
 * On failure the array is as it was. */
SHC_PRIVATE shc_status shc_reserve(void *array, size_t *capacity, size_t needed,
                                   size_t element_bytes);

/* As qsort(), but an empty array may be NULL. */
SHC_PRIVATE void shc_sort(void *items, size_t count, size_t item_bytes,
                          int (*compare)(const void *, const void *));

/* Copies as many whole UTF-8 characters as fit, and always ends with a NUL. */
SHC_PRIVATE void shc_copy_text(char *to, size_t capacity, const char *from);

/* The same, but a text that is cut short ends with "...". */
SHC_PRIVATE void shc_abridge_text(char *to, size_t capacity, const char *from);

/* Puts the working directory before a relative path, if there is room. */
void shc_make_absolute(char *path, size_t capacity);

#endif
