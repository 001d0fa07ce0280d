/* Finds the files of a checkpoint, and merges their headers. */
#include "model/checkpoint/archive.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "model/checkpoint/file.h"
#include "model/checkpoint/weight_map.h"

#define USUAL_FILE "model" SHC_SAFETENSORS_SUFFIX
#define INDEX_SUFFIX SHC_SAFETENSORS_SUFFIX ".index.json"

typedef struct shc_archive_file {
    char *path;
    const char *name; /* the end of `path` that an index or a folder gave, or NULL */
    struct stat facts;
    size_t data_offset;
} shc_archive_file;

static shc_status blame(const char *name, shc_status status)
{
    return status == SHC_OK || name == NULL
               ? status
               : shc_fail(status, "file \"%s\": %s", shc_brief(name).text, shc_last_error());
}

static void close_file(shc_archive *archive)
{
    if (archive->has_open_file) {
        close(archive->descriptor);
    }
    archive->has_open_file = false;
}

static shc_status open_file(shc_archive *archive, int number, struct stat *facts)
{
    close_file(archive);
    SHC_TRY(shc_file_open(archive->files[number].path, &archive->descriptor, facts));
    archive->has_open_file = true;
    archive->open_file = number;
    return SHC_OK;
}

/* Adds a file to the archive's list, and leaves it open. Its path is `folder` and `name`, or with
 * no `name` just `folder`. The caller frees the text, also after a failure. */
static shc_status visit(shc_archive *archive, const char *folder, const char *name,
                        shc_file_text *json)
{
    *json = (shc_file_text){0};
    SHC_TRY(shc_reserve(&archive->files, &archive->file_capacity, (size_t)archive->file_count + 1,
                        sizeof *archive->files));
    shc_archive_file *file = &archive->files[archive->file_count];
    if (asprintf(&file->path, "%s%s", folder, name != NULL ? name : "") < 0) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a path");
    }
    file->name = name != NULL ? file->path + strlen(folder) : NULL;
    SHC_TRY(open_file(archive, archive->file_count++, &file->facts));
    SHC_TRY(shc_file_read_text(archive->descriptor, file->path, (size_t)file->facts.st_size, json));
    file->data_offset = json->offset + json->bytes;
    archive->digest = shc_hash_text(archive->digest, json->text);
    return SHC_OK;
}

static shc_status merge_metadata(shc_metadata *merged, const shc_metadata *more)
{
    if (merged->version == 0) {
        *merged = *more;
    } else if (more->version != 0 &&
               (more->step != merged->step || more->loss_scale != merged->loss_scale)) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is from another step than the files before it: "
                                          "give the path of one checkpoint");
    }
    return SHC_OK;
}

static shc_status merge_tensor(shc_archive *archive, shc_tensor tensor)
{
    const shc_tensor *other = shc_tensors_find(&archive->tensors, tensor.name);
    if (other != NULL) {
        return shc_fail(
            SHC_ERR_ARGUMENT, "tensor \"%s\" is also in \"%s\": give the path of one checkpoint",
            shc_brief(tensor.name).text, shc_brief(archive->files[other->file].name).text);
    }
    tensor.file = archive->open_file;
    return shc_tensors_add(&archive->tensors, &tensor);
}

/* Takes the tensors of the open file: with an index, only those that it puts there. */
static shc_status merge_header(shc_archive *archive, const shc_file_text *json,
                               const shc_weight_map *index)
{
    const shc_archive_file *file = &archive->files[archive->open_file];
    shc_header header = {0};
    shc_status status = shc_header_parse(&header, json->text, json->bytes);
    if (status == SHC_OK && archive->use == SHC_ARCHIVE_DATA) {
        status =
            json->offset == 0
                ? shc_fail(SHC_ERR_ARGUMENT, "it only lists tensors, and has none of their data")
                : shc_header_check_data(&header, (size_t)file->facts.st_size - file->data_offset);
    }
    if (status == SHC_OK) {
        status = merge_metadata(&archive->metadata, &header.metadata);
    }
    for (int i = 0; i < header.tensors.count && status == SHC_OK; i++) {
        if (index == NULL || shc_weight_map_puts(index, header.tensors.items[i].name, file->name)) {
            status = merge_tensor(archive, header.tensors.items[i]);
        }
    }
    shc_tensors_free(&header.tensors);
    return status;
}

static shc_status add_file(shc_archive *archive, const char *folder, const char *name,
                           const shc_weight_map *index)
{
    shc_file_text json;
    shc_status status = visit(archive, folder, name, &json);
    if (status == SHC_OK) {
        status = merge_header(archive, &json, index);
    }
    free(json.text);
    return blame(name, status);
}

static shc_status add_indexed_files(shc_archive *archive, const char *folder,
                                    const shc_weight_map *index)
{
    for (int i = 0; i < index->file_names.count; i++) {
        SHC_TRY(add_file(archive, folder, index->files[i], index));
    }
    for (int i = 0; i < index->tensor_names.count; i++) {
        const shc_weight_map_entry *entry = &index->entries[i];
        if (shc_tensors_find(&archive->tensors, entry->tensor) == NULL) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "the index puts tensor \"%s\" in \"%s\", which lacks it",
                            shc_brief(entry->tensor).text, shc_brief(entry->file).text);
        }
    }
    return SHC_OK;
}

/* The open file is an index. If it was found beside a `rival`, it must name that, since otherwise
 * one of the two is stale. */
static shc_status follow_index(shc_archive *archive, const shc_file_text *json, const char *rival)
{
    const shc_archive_file *file = &archive->files[archive->open_file];
    char folder[PATH_MAX];
    const char *slash = strrchr(file->path, '/');
    snprintf(folder, sizeof folder, "%.*s", slash != NULL ? (int)(slash + 1 - file->path) : 0,
             file->path);

    shc_weight_map index = {0};
    shc_status status = blame(file->name, shc_weight_map_parse(&index, json->text, json->bytes));
    if (status == SHC_OK && rival != NULL && shc_names_find(&index.file_names, rival) < 0) {
        status =
            shc_fail(SHC_ERR_ARGUMENT,
                     "it has both \"%s\" and an index of other files: give the path of one", rival);
    }
    if (status == SHC_OK) {
        status = add_indexed_files(archive, folder, &index);
    }
    shc_weight_map_free(&index);
    return status;
}

static shc_status open_named_file(shc_archive *archive, const char *path)
{
    shc_file_text json;
    shc_status status = visit(archive, path, NULL, &json);
    if (status == SHC_OK) {
        bool is_index =
            json.offset == 0 && (shc_has_suffix(path, "index.json") ||
                                 strstr(json.text, "\"" SHC_WEIGHT_MAP_KEY "\"") != NULL);
        status = is_index ? follow_index(archive, &json, NULL) : merge_header(archive, &json, NULL);
    }
    free(json.text);
    return status;
}

static shc_status open_found_index(shc_archive *archive, const char *folder, const char *name,
                                   const char *rival)
{
    shc_file_text json;
    shc_status status = blame(name, visit(archive, folder, name, &json));
    if (status == SHC_OK) {
        status = follow_index(archive, &json, rival);
    }
    free(json.text);
    return status;
}

static shc_status open_listed(shc_archive *archive, const char *folder, struct dirent **listed,
                              int count)
{
    const char *index = NULL;
    const char *rival = NULL;
    for (int i = 0; i < count; i++) {
        const char *name = listed[i]->d_name;
        if (shc_has_suffix(name, INDEX_SUFFIX) && index != NULL) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "it has the indexes \"%s\" and \"%s\": give the path of one", index,
                            name);
        }
        index = shc_has_suffix(name, INDEX_SUFFIX) ? name : index;
        rival = strcmp(name, USUAL_FILE) == 0 ? name : rival;
    }
    if (index != NULL) {
        return open_found_index(archive, folder, index, rival);
    }
    if (count == 0 || count > SHC_MAX_FILES) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "it is a folder with %d " SHC_SAFETENSORS_SUFFIX " files, not 1 to %d",
                        count, SHC_MAX_FILES);
    }
    for (int i = 0; i < count; i++) {
        SHC_TRY(add_file(archive, folder, listed[i]->d_name, NULL));
    }
    return SHC_OK;
}

static int is_of_checkpoint(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && (shc_has_suffix(entry->d_name, SHC_SAFETENSORS_SUFFIX) ||
                                       shc_has_suffix(entry->d_name, INDEX_SUFFIX));
}

static shc_status open_folder(shc_archive *archive, const char *path)
{
    struct dirent **listed;
    int count = scandir(path, &listed, is_of_checkpoint, versionsort);
    if (count < 0) {
        return shc_fail(SHC_ERR_SYSTEM, "cannot list it: %s", strerror(errno));
    }
    char folder[PATH_MAX + 1];
    snprintf(folder, sizeof folder, "%s/", path);
    shc_status status = open_listed(archive, folder, listed, count);
    for (int i = 0; i < count; i++) {
        free(listed[i]);
    }
    free(listed);
    return status;
}

shc_status shc_archive_open(shc_archive *archive, const char *path, shc_archive_use use)
{
    *archive = (shc_archive){.use = use};
    struct stat facts;
    return stat(path, &facts) == 0 && S_ISDIR(facts.st_mode) ? open_folder(archive, path)
                                                             : open_named_file(archive, path);
}

void shc_archive_close(shc_archive *archive)
{
    close_file(archive);
    for (int i = 0; i < archive->file_count; i++) {
        free(archive->files[i].path);
    }
    free(archive->files);
    shc_tensors_free(&archive->tensors);
}

/* An archive of one file never comes here, and so can be read while a save replaces it. */
static shc_status reopen_file(shc_archive *archive, int number)
{
    const struct stat *then = &archive->files[number].facts;
    struct stat now;
    SHC_TRY(open_file(archive, number, &now));
    if (now.st_ino != then->st_ino || now.st_size != then->st_size ||
        now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != then->st_mtim.tv_nsec) {
        close_file(archive);
        return shc_fail(SHC_ERR_SYSTEM, "it has changed since its header was read");
    }
    return SHC_OK;
}

shc_status shc_archive_read(shc_archive *archive, const shc_tensor *tensor, size_t first,
                            size_t bytes, void *to)
{
    const shc_archive_file *file = &archive->files[tensor->file];
    if (!archive->has_open_file || archive->open_file != tensor->file) {
        SHC_TRY(blame(file->name, reopen_file(archive, tensor->file)));
    }
    return blame(file->name, shc_file_read(archive->descriptor, to, bytes,
                                           file->data_offset + tensor->offset + first));
}
