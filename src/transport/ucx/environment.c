/* Swaps `environ`. */
#include "transport/ucx/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

/* A thread may still be reading a copy after its time, so none is freed. A process needs few
 * different ones. */
typedef struct copy {
    struct copy *next;
    char **entries; /* which setenv() and unsetenv() may change */
    char **as_made;
    size_t own_count; /* the program's entries come first */
    size_t count;
    bool is_given_away;
} copy;

static copy *copies;
static char **original;
static copy *overlay;

static size_t count_entries(const char *const *entries)
{
    size_t count = 0;
    while (entries != NULL && entries[count] != NULL) {
        count++;
    }
    return count;
}

static bool is_equal(const copy *kept, const char *const *entries, size_t own_count, size_t count)
{
    bool equal = !kept->is_given_away && kept->own_count == own_count && kept->count == count;
    for (size_t i = 0; equal && i < count; i++) {
        equal = i < own_count ? kept->entries[i] == entries[i]
                              : strcmp(kept->entries[i], entries[i]) == 0;
    }
    return equal;
}

/* The entries past `own_count` are the caller's, so their texts are kept too. */
static copy *keep(const char *const *entries, size_t own_count, size_t count)
{
    size_t bytes = sizeof(copy) + 2 * (count + 1) * sizeof(char *);
    for (size_t i = own_count; i < count; i++) {
        bytes += strlen(entries[i]) + 1;
    }
    copy *kept = calloc(1, bytes);
    if (kept == NULL) {
        return NULL;
    }
    *kept = (copy){
        .next = copies, .entries = (char **)(kept + 1), .own_count = own_count, .count = count};
    kept->as_made = kept->entries + count + 1;
    memcpy(kept->entries, entries, own_count * sizeof(char *));
    char *text = (char *)(kept->as_made + count + 1);
    for (size_t i = own_count; i < count; i++) {
        kept->entries[i] = text;
        text = stpcpy(text, entries[i]) + 1;
    }
    memcpy(kept->as_made, kept->entries, count * sizeof(char *));
    copies = kept;
    return kept;
}

static bool is_among(const char *assignment, const char *const *entries, size_t count)
{
    size_t name_length = strcspn(assignment, "=") + 1;
    for (size_t i = 0; i < count; i++) {
        if (strncmp(entries[i], assignment, name_length) == 0) {
            return true;
        }
    }
    return false;
}

shc_status shc_environment_overlay(const char *const *defaults)
{
    original = environ;
    size_t own_count = count_entries((const char *const *)original);
    const char **entries = calloc(own_count + count_entries(defaults) + 1, sizeof *entries);
    if (entries == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for UCX's settings");
    }
    size_t count = 0;
    for (; count < own_count; count++) {
        entries[count] = original[count];
    }
    for (; *defaults != NULL; defaults++) {
        if (**defaults != '\0' && !is_among(*defaults, entries, own_count)) {
            entries[count++] = *defaults;
        }
    }
    copy *kept = copies;
    while (kept != NULL && !is_equal(kept, entries, own_count, count)) {
        kept = kept->next;
    }
    kept = kept != NULL ? kept : keep(entries, own_count, count);
    free(entries);
    if (kept == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for UCX's settings");
    }
    overlay = kept;
    __atomic_store_n(&environ, kept->entries, __ATOMIC_RELEASE); /* publishes it to getenv() */
    return SHC_OK;
}

static bool is_untouched(void)
{
    return memcmp(overlay->entries, overlay->as_made, overlay->count * sizeof(char *)) == 0;
}

/* Unless the program has given it a value of its own. */
static void withdraw(const char *assignment)
{
    char name[64];
    size_t length = strcspn(assignment, "=");
    shc_copy_text(name, shc_min(sizeof name, length + 1), assignment);
    if (getenv(name) == assignment + length + 1) {
        unsetenv(name);
    }
}

/* If the program has changed its environment meanwhile, the one that came of that stays. */
void shc_environment_restore(void)
{
    char **expected = overlay->entries;
    if (is_untouched() && __atomic_compare_exchange_n(&environ, &expected, original, false,
                                                      __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        return;
    }
    overlay->is_given_away = true;
    for (size_t i = overlay->own_count; i < overlay->count; i++) {
        withdraw(overlay->as_made[i]);
    }
}
