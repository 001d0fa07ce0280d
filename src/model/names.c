/* Open addressing, with linear probing. */
#include "model/names.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/hash.h"

typedef struct shc_name {
    char *text; /* NULL in a free slot */
    int number;
} shc_name;

/* The slot that has the name, or else the one it would take. */
static shc_name *probe(const shc_names *names, const char *name)
{
    size_t at = shc_hash_text(0, name) & (names->slot_count - 1);
    while (names->slots[at].text != NULL && strcmp(names->slots[at].text, name) != 0) {
        at = (at + 1) & (names->slot_count - 1);
    }
    return &names->slots[at];
}

int shc_names_find(const shc_names *names, const char *name)
{
    const shc_name *slot = names->count > 0 ? probe(names, name) : NULL;
    return slot != NULL && slot->text != NULL ? slot->number : -1;
}

static bool grow(shc_names *names)
{
    shc_names grown = {.slot_count = shc_max(64, 2 * names->slot_count), .count = names->count};
    grown.slots = calloc(grown.slot_count, sizeof *grown.slots);
    if (grown.slots == NULL) {
        return false;
    }
    for (size_t i = 0; i < names->slot_count; i++) {
        if (names->slots[i].text != NULL) {
            *probe(&grown, names->slots[i].text) = names->slots[i];
        }
    }
    free(names->slots);
    *names = grown;
    return true;
}

shc_status shc_names_add(shc_names *names, const char *name, const char **copy)
{
    bool has_room = 2 * (size_t)names->count < names->slot_count || grow(names);
    char *text = has_room ? strdup(name) : NULL;
    if (text == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the name \"%s\"", name);
    }
    *probe(names, name) = (shc_name){.text = text, .number = names->count++};
    *copy = text;
    return SHC_OK;
}

void shc_names_free(shc_names *names)
{
    for (size_t i = 0; i < names->slot_count; i++) {
        free(names->slots[i].text);
    }
    free(names->slots);
}
