/* Growing arrays and bounded text. */
#include "base/util.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

shc_status shc_reserve(void *array, size_t *capacity, size_t needed, size_t element_bytes)
{
    if (needed <= *capacity) {
        return SHC_OK;
    }
    size_t grown = shc_max(needed, 2 * *capacity);
    void *elements;
    memcpy(&elements, array, sizeof elements);
    elements = reallocarray(elements, grown, element_bytes);
    if (elements == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for %zu elements of %zu bytes", grown,
                        element_bytes);
    }
    memcpy(array, &elements, sizeof elements);
    *capacity = grown;
    return SHC_OK;
}

void shc_sort(void *items, size_t count, size_t item_bytes,
              int (*compare)(const void *, const void *))
{
    if (count > 1) {
        qsort(items, count, item_bytes, compare);
    }
}

void shc_copy_text(char *to, size_t capacity, const char *from)
{
    size_t length = strnlen(from, capacity - 1);
    while (length > 0 && ((unsigned char)from[length] & 0xc0) == 0x80) {
        length--;
    }
    memcpy(to, from, length);
    to[length] = '\0';
}

void shc_abridge_text(char *to, size_t capacity, const char *from)
{
    static const char ellipsis[] = "...";
    shc_copy_text(to, capacity - strlen(ellipsis), from);
    size_t length = strlen(to);
    if (from[length] != '\0') {
        memcpy(to + length, ellipsis, sizeof ellipsis);
    }
}

void shc_make_absolute(char *path, size_t capacity)
{
    char folder[PATH_MAX];
    if (path[0] == '/' || path[0] == '\0' || getcwd(folder, sizeof folder) == NULL) {
        return;
    }
    size_t folder_bytes = strlen(folder);
    size_t path_bytes = strlen(path) + 1;
    if (folder_bytes + 1 + path_bytes <= capacity) {
        memmove(path + folder_bytes + 1, path, path_bytes);
        memcpy(path, folder, folder_bytes + 1);
        path[folder_bytes] = '/';
    }
}
