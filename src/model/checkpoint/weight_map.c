/* Reads an index. */
#include "model/checkpoint/weight_map.h"

#include <stdlib.h>

#include "base/error.h"
#include "model/checkpoint/members.h"
#include "model/checkpoint/tensors.h"

static bool stays_in_folder(const char *file)
{
    for (const char *part = file;; part++) {
        size_t bytes = strcspn(part, "/");
        if (bytes == 0 || (bytes == 2 && part[0] == '.' && part[1] == '.')) {
            return false;
        }
        part += bytes;
        if (*part == '\0') {
            return true;
        }
    }
}

static shc_status add_file(shc_weight_map *index, const char *file, const char **copy)
{
    int number = shc_names_find(&index->file_names, file);
    if (number >= 0) {
        *copy = index->files[number];
        return SHC_OK;
    }
    if (!stays_in_folder(file)) {
        return shc_fail(SHC_ERR_ARGUMENT, "it names \"%s\", which is not a file within its folder",
                        shc_brief(file).text);
    }
    size_t count = (size_t)index->file_names.count;
    if (count == SHC_MAX_FILES) {
        return shc_fail(SHC_ERR_ARGUMENT, "it names more than %d files", SHC_MAX_FILES);
    }
    SHC_TRY(shc_reserve(&index->files, &index->file_capacity, count + 1, sizeof *index->files));
    SHC_TRY(shc_names_add(&index->file_names, file, copy));
    index->files[count] = *copy;
    return SHC_OK;
}

static shc_status add_entry(shc_weight_map *index, const char *tensor, const char *file)
{
    size_t count = (size_t)index->tensor_names.count;
    if (file == NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" needs the name of a file",
                        shc_brief(tensor).text);
    }
    if (shc_names_find(&index->tensor_names, tensor) >= 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" is listed twice", shc_brief(tensor).text);
    }
    if (count == SHC_MAX_TENSORS) {
        return shc_fail(SHC_ERR_ARGUMENT, "there are more than %d tensors", SHC_MAX_TENSORS);
    }
    SHC_TRY(
        shc_reserve(&index->entries, &index->entry_capacity, count + 1, sizeof *index->entries));
    SHC_TRY(add_file(index, file, &index->entries[count].file));
    return shc_names_add(&index->tensor_names, tensor, &index->entries[count].tensor);
}

static shc_status read_entry(shc_walk *walk, const char *tensor, void *index)
{
    json_object *file;
    SHC_TRY(shc_walk_take(walk, &file));
    shc_status status = add_entry(index, tensor, shc_json_text(file));
    json_object_put(file);
    return status;
}

static shc_status read_member(shc_walk *walk, const char *key, void *index)
{
    return strcmp(key, SHC_WEIGHT_MAP_KEY) == 0 ? shc_walk_object(walk, read_entry, index)
                                                : shc_walk_skip(walk);
}

static int compare_files(const void *left, const void *right)
{
    return strverscmp(*(const char *const *)left, *(const char *const *)right);
}

shc_status shc_weight_map_parse(shc_weight_map *index, const char *text, size_t bytes)
{
    SHC_TRY(shc_walk_text(text, bytes, read_member, index));
    if (index->tensor_names.count == 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "it has no tensor under \"" SHC_WEIGHT_MAP_KEY "\"");
    }
    shc_sort(index->files, (size_t)index->file_names.count, sizeof *index->files, compare_files);
    return SHC_OK;
}

bool shc_weight_map_puts(const shc_weight_map *index, const char *tensor, const char *file)
{
    int number = shc_names_find(&index->tensor_names, tensor);
    return number >= 0 && strcmp(index->entries[number].file, file) == 0;
}

void shc_weight_map_free(shc_weight_map *index)
{
    shc_names_free(&index->tensor_names);
    shc_names_free(&index->file_names);
    free(index->entries);
    free(index->files);
}
