/* Builds a parameter list, and sorts it into groups. GPT-2's list is built in. */
#include "parameters.h"

#include <inttypes.h>
#include <linkhash.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "model/checkpoint/archive.h"
#include "output.h"

/* GPT-2, whose output layer shares the token embedding. */
enum {
    GPT2_VOCABULARY = 50257,
    GPT2_POSITIONS = 1024
};

/* A weight of `rows` x `columns`, or a vector if `rows` is 0. */
typedef struct gpt2_module {
    const char *name;
    size_t rows;
    size_t columns;
    bool has_bias;
} gpt2_module;

/* Parameters are sorted by the first four fields, in this order. */
typedef struct sort_key {
    uint64_t stack_seen; /* index of the first parameter of its stack, or else of its group */
    uint64_t layer;
    uint64_t group_seen;
    uint64_t seen;
    parameter_entry entry;
} sort_key;

/* Lengths of two prefixes of a name. They are equal unless the group is a numbered layer. */
typedef struct name_parts {
    size_t stack_bytes;
    size_t group_bytes;
} name_parts;

static shc_status out_of_memory(void)
{
    return shc_fail(SHC_ERR_MEMORY, "out of memory for the list of parameters");
}

static bool count_elements(const parameter_entry *entry, size_t *elements)
{
    bool fits = true;
    *elements = 1;
    for (int i = 0; i < entry->dimensions; i++) {
        fits = fits && entry->shape[i] <= PARAMETERS_MAX_ELEMENTS &&
               !__builtin_mul_overflow(*elements, entry->shape[i], elements) &&
               *elements <= PARAMETERS_MAX_ELEMENTS;
    }
    return fits;
}

/* The name is copied, and `elements` and `group` are worked out. */
static shc_status add_entry(parameter_list *list, const char *name, const parameter_entry *entry)
{
    size_t elements;
    if (!count_elements(entry, &elements) || elements > PARAMETERS_MAX_ELEMENTS - list->elements) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "tensor \"%s\" takes the model past the limit of %" PRIu64 " elements",
                        format_name(name).text, PARAMETERS_MAX_ELEMENTS);
    }
    if (list->count == PARAMETERS_MAX_TENSORS) {
        return shc_fail(SHC_ERR_ARGUMENT, "there are more than %d tensors", PARAMETERS_MAX_TENSORS);
    }
    SHC_TRY(shc_reserve(&list->entries, &list->capacity, (size_t)list->count + 1, sizeof *entry));
    char *copy = strdup(name);
    if (copy == NULL) {
        return out_of_memory();
    }
    parameter_entry *added = &list->entries[list->count++];
    *added = *entry;
    added->name = copy;
    added->elements = elements;
    list->elements += elements;
    return SHC_OK;
}

shc_status parameters_read_file(const char *path, parameter_list *list)
{
    shc_archive archive;
    shc_status status = shc_archive_open(&archive, path, SHC_ARCHIVE_HEADERS);
    if (status != SHC_OK && access(path, F_OK) != 0) {
        shc_set_error("%s (the built-in models are gpt2 and gpt2-medium)", shc_last_error());
    }
    for (int i = 0; i < archive.tensors.count && status == SHC_OK; i++) {
        const shc_tensor *tensor = &archive.tensors.items[i];
        parameter_entry entry = {.dtype = tensor->dtype, .dimensions = tensor->dimensions};
        memcpy(entry.shape, tensor->shape, sizeof entry.shape);
        if (!shc_is_state_name(tensor->name)) {
            status = add_entry(list, tensor->name, &entry);
        }
    }
    shc_archive_close(&archive);
    return status;
}

static shc_status add_gpt2_module(parameter_list *list, const char *prefix, gpt2_module module)
{
    parameter_entry vector = {.dtype = SHC_BF16, .dimensions = 1, .shape = {module.columns}};
    parameter_entry matrix = {
        .dtype = SHC_BF16, .dimensions = 2, .shape = {module.rows, module.columns}};
    char name[96];
    snprintf(name, sizeof name, "transformer.%s%s.weight", prefix, module.name);
    SHC_TRY(add_entry(list, name, module.rows != 0 ? &matrix : &vector));
    snprintf(name, sizeof name, "transformer.%s%s.bias", prefix, module.name);
    return module.has_bias ? add_entry(list, name, &vector) : SHC_OK;
}

static shc_status add_gpt2(parameter_list *list, size_t width, int layers)
{
    const gpt2_module block[] = {
        {"ln_1", 0, width, true},
        {"attn.c_attn", width, 3 * width, true},
        {"attn.c_proj", width, width, true},
        {"ln_2", 0, width, true},
        {"mlp.c_fc", width, 4 * width, true},
        {"mlp.c_proj", 4 * width, width, true},
    };
    SHC_TRY(add_gpt2_module(list, "", (gpt2_module){"wte", GPT2_VOCABULARY, width, false}));
    SHC_TRY(add_gpt2_module(list, "", (gpt2_module){"wpe", GPT2_POSITIONS, width, false}));
    for (int layer = 0; layer < layers; layer++) {
        char prefix[16];
        snprintf(prefix, sizeof prefix, "h.%d.", layer);
        for (size_t i = 0; i < SHC_COUNT_OF(block); i++) {
            SHC_TRY(add_gpt2_module(list, prefix, block[i]));
        }
    }
    return add_gpt2_module(list, "", (gpt2_module){"ln_f", 0, width, true});
}

static name_parts split_name(const char *name)
{
    for (size_t at = 0;;) {
        size_t end = at + strcspn(name + at, ".");
        if (end > at && at + strspn(name + at, "0123456789") == end) {
            return (name_parts){at, end};
        }
        if (name[end] == '\0') {
            size_t bytes = at > 1 ? at - 1 : end;
            return (name_parts){bytes, bytes};
        }
        at = end + 1;
    }
}

static void free_key(struct lh_entry *entry)
{
    free(lh_entry_k(entry));
}

/* Finds the first of the entries so far whose name has this prefix. */
static shc_status first_with_prefix(struct lh_table *seen, const parameter_list *list,
                                    parameter_entry *entry, size_t bytes, uint64_t *index)
{
    char *prefix = strndup(entry->name, bytes);
    void *first = entry;
    if (prefix != NULL && lh_table_lookup_ex(seen, prefix, NULL)) {
        lh_table_lookup_ex(seen, prefix, &first);
        free(prefix);
    } else if (prefix == NULL || lh_table_insert(seen, prefix, entry) != 0) {
        free(prefix);
        return out_of_memory();
    }
    *index = (uint64_t)((parameter_entry *)first - list->entries);
    return SHC_OK;
}

static shc_status make_keys(const parameter_list *list, struct lh_table *seen, sort_key *keys)
{
    for (int i = 0; i < list->count; i++) {
        parameter_entry *entry = &list->entries[i];
        name_parts parts = split_name(entry->name);
        keys[i] = (sort_key){.seen = (uint64_t)i, .entry = *entry};
        if (parts.stack_bytes < parts.group_bytes) {
            keys[i].layer = strtoull(entry->name + parts.stack_bytes, NULL, 10);
        }
        SHC_TRY(first_with_prefix(seen, list, entry, parts.stack_bytes, &keys[i].stack_seen));
        SHC_TRY(first_with_prefix(seen, list, entry, parts.group_bytes, &keys[i].group_seen));
    }
    return SHC_OK;
}

static int compare_keys(const void *left, const void *right)
{
    const sort_key *a = left;
    const sort_key *b = right;
    const uint64_t pairs[][2] = {{a->stack_seen, b->stack_seen},
                                 {a->layer, b->layer},
                                 {a->group_seen, b->group_seen},
                                 {a->seen, b->seen}};
    for (size_t i = 0; i < SHC_COUNT_OF(pairs); i++) {
        if (pairs[i][0] != pairs[i][1]) {
            return pairs[i][0] < pairs[i][1] ? -1 : 1;
        }
    }
    return 0;
}

static shc_status name_groups(parameter_list *list, const sort_key *sorted)
{
    for (int i = 0; i < list->count; i++) {
        list->entries[i] = sorted[i].entry;
    }
    for (int i = 0; i < list->count; i++) {
        parameter_entry *entry = &list->entries[i];
        if (i == 0 || sorted[i].group_seen != sorted[i - 1].group_seen) {
            char *name = strndup(entry->name, split_name(entry->name).group_bytes);
            if (name == NULL) {
                return out_of_memory();
            }
            list->groups[list->group_count++] = (parameter_group){.name = name, .first = i};
        }
        entry->group = list->group_count - 1;
        list->groups[entry->group].end = i + 1;
    }
    return SHC_OK;
}

static shc_status make_groups(parameter_list *list)
{
    size_t count = (size_t)list->count;
    struct lh_table *seen = lh_kchar_table_new(list->count, free_key);
    sort_key *keys = calloc(count, sizeof *keys);
    list->groups = calloc(count, sizeof *list->groups);
    bool allocated = seen != NULL && keys != NULL && list->groups != NULL;
    shc_status status = allocated ? make_keys(list, seen, keys) : out_of_memory();
    if (status == SHC_OK) {
        qsort(keys, count, sizeof *keys, compare_keys);
        status = name_groups(list, keys);
    }
    if (seen != NULL) {
        lh_table_free(seen);
    }
    free(keys);
    return status;
}

shc_status parameters_load(const char *source, parameter_list *list)
{
    *list = (parameter_list){0};
    shc_status status = strcmp(source, "gpt2") == 0          ? add_gpt2(list, 768, 12)
                        : strcmp(source, "gpt2-medium") == 0 ? add_gpt2(list, 1024, 24)
                                                             : parameters_read_file(source, list);
    if (status == SHC_OK) {
        status = list->elements > 0 ? make_groups(list)
                                    : shc_fail(SHC_ERR_ARGUMENT, "no tensor has any elements");
    }
    if (status != SHC_OK) {
        parameters_free(list);
        shc_set_error("model \"%s\": %s", format_name(source).text, shc_last_error());
    }
    return status;
}

void parameters_free(parameter_list *list)
{
    for (int i = 0; i < list->count; i++) {
        free(list->entries[i].name);
    }
    for (int i = 0; i < list->group_count; i++) {
        free(list->groups[i].name);
    }
    free(list->entries);
    free(list->groups);
    *list = (parameter_list){0};
}
