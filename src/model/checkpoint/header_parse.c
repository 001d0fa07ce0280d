/* Reads the header of a safetensors file, and checks it against the file's size. */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "model/checkpoint/header.h"
#include "model/checkpoint/members.h"
#include "model/declaration.h"

#define NO_OFFSET SIZE_MAX

typedef struct header_reader {
    shc_header *header;
    bool has_metadata;
} header_reader;

static shc_status refuse_tensor(const char *name, const char *problem)
{
    return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" %s", shc_brief(name).text, problem);
}

static bool read_size(json_object *array, size_t index, size_t *size)
{
    json_object *number = json_object_array_get_idx(array, index);
    *size = (size_t)json_object_get_int64(number);
    return json_object_is_type(number, json_type_int) && json_object_get_int64(number) >= 0;
}

static shc_status read_shape(shc_tensor *tensor, json_object *shape)
{
    size_t dimensions = json_object_array_length(shape);
    if (dimensions > SHC_MAX_DIMENSIONS) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" has %zu dimensions, and the limit is %d",
                        shc_brief(tensor->name).text, dimensions, SHC_MAX_DIMENSIONS);
    }
    tensor->dimensions = (int)dimensions;
    for (size_t i = 0; i < dimensions; i++) {
        if (!read_size(shape, i, &tensor->shape[i])) {
            return refuse_tensor(tensor->name,
                                 "has an extent that is not a whole number of 0 or more");
        }
    }
    return SHC_OK;
}

static void read_offsets(shc_tensor *tensor, json_object *offsets)
{
    size_t end;
    if (json_object_is_type(offsets, json_type_array) && json_object_array_length(offsets) == 2 &&
        read_size(offsets, 0, &tensor->offset) && read_size(offsets, 1, &end) &&
        tensor->offset <= end) {
        tensor->bytes = end - tensor->offset;
    } else {
        tensor->offset = NO_OFFSET;
    }
}

static shc_status add_tensor(shc_tensors *tensors, const char *name, json_object *entry)
{
    const char *dtype = shc_json_text(json_object_object_get(entry, "dtype"));
    json_object *shape = json_object_object_get(entry, "shape");
    if (dtype == NULL || !json_object_is_type(shape, json_type_array)) {
        return refuse_tensor(name, "must be like {\"dtype\": \"BF16\", \"shape\": [2, 3]}");
    }
    shc_tensor tensor = {.name = name};
    shc_tensor_set_dtype_name(&tensor, dtype);
    SHC_TRY(read_shape(&tensor, shape));
    read_offsets(&tensor, json_object_object_get(entry, "data_offsets"));
    return shc_tensors_add(tensors, &tensor);
}

static shc_status read_count(const char *key, const char *text, uint64_t *count)
{
    if (text != NULL && text[0] != '\0' && text[strspn(text, "0123456789")] == '\0') {
        errno = 0;
        *count = strtoull(text, NULL, 10);
        if (errno == 0) {
            return SHC_OK;
        }
    }
    return shc_fail(SHC_ERR_ARGUMENT, "its \"%s\" is not a whole number of 64 bits, in quotes",
                    key);
}

static shc_status read_version(const char *text, uint64_t *version)
{
    SHC_TRY(read_count(SHC_VERSION_KEY, text, version));
    if (*version > SHC_CHECKPOINT_VERSION) {
        return shc_fail(SHC_ERR_UNSUPPORTED,
                        "it has format version %" PRIu64 ", and shardcoll %s reads up to %d: "
                        "use a newer shardcoll",
                        *version, shc_version(), SHC_CHECKPOINT_VERSION);
    }
    return SHC_OK;
}

static shc_status read_loss_scale(const char *text, double *scale)
{
    /* The program's own locale may want a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (plain == (locale_t)0) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a locale");
    }
    char *end;
    *scale = strtod_l(text != NULL ? text : "", &end, plain);
    freelocale(plain);
    if (*end != '\0' || !isnormal(*scale) || *scale < 0) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "its \"" SHC_LOSS_SCALE_KEY "\" is not a positive number, in quotes");
    }
    return SHC_OK;
}

static shc_status read_metadata_member(shc_walk *walk, const char *key, void *context)
{
    shc_metadata *metadata = context;
    json_object *value;
    SHC_TRY(shc_walk_take(walk, &value));
    const char *text = shc_json_text(value);
    shc_status status = SHC_OK;
    if (strcmp(key, SHC_VERSION_KEY) == 0) {
        status = read_version(text, &metadata->version);
    } else if (strcmp(key, SHC_STEP_KEY) == 0) {
        status = read_count(key, text, &metadata->step);
    } else if (strcmp(key, SHC_LOSS_SCALE_KEY) == 0) {
        status = read_loss_scale(text, &metadata->loss_scale);
    } else if (strcmp(key, SHC_CLEAN_STEPS_KEY) == 0) {
        status = read_count(key, text, &metadata->clean_steps);
    } else if (strcmp(key, SHC_OVERFLOWS_KEY) == 0) {
        status = read_count(key, text, &metadata->overflows);
    }
    json_object_put(value);
    return status;
}

static shc_status read_metadata(shc_walk *walk, header_reader *reader)
{
    if (reader->has_metadata) {
        return shc_fail(SHC_ERR_ARGUMENT, "\"" SHC_METADATA_NAME "\" is listed twice");
    }
    reader->has_metadata = true;
    return shc_walk_is_at_object(walk)
               ? shc_walk_object(walk, read_metadata_member, &reader->header->metadata)
               : shc_walk_skip(walk);
}

static shc_status read_member(shc_walk *walk, const char *name, void *context)
{
    header_reader *reader = context;
    if (strcmp(name, SHC_METADATA_NAME) == 0) {
        return read_metadata(walk, reader);
    }
    json_object *entry;
    SHC_TRY(shc_walk_take(walk, &entry));
    shc_status status = add_tensor(&reader->header->tensors, name, entry);
    json_object_put(entry);
    return status;
}

shc_status shc_header_parse(shc_header *header, const char *text, size_t bytes)
{
    return shc_walk_text(text, bytes, read_member, &(header_reader){.header = header});
}

static shc_status check_tensor(const shc_tensor *tensor, size_t data_bytes)
{
    if (tensor->offset == NO_OFFSET) {
        return refuse_tensor(tensor->name, "needs \"data_offsets\": [BEGIN, END], in that order");
    }
    size_t bits = shc_tensor_bits(tensor);
    size_t needed_bytes = shc_divide_up(tensor->elements * bits, 8);
    if (bits != 0 && tensor->bytes != needed_bytes) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" has %zu bytes, but %s %s takes %zu",
                        shc_brief(tensor->name).text, tensor->bytes, tensor->dtype_name,
                        shc_format_shape(tensor->dimensions, tensor->shape).text, needed_bytes);
    }
    if (tensor->offset + tensor->bytes > data_bytes) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "it is cut short: tensor \"%s\" ends at byte %zu of the data, and there "
                        "are only %zu",
                        shc_brief(tensor->name).text, tensor->offset + tensor->bytes, data_bytes);
    }
    return SHC_OK;
}

static int compare_places(const void *left, const void *right)
{
    const shc_tensor *a = *(const shc_tensor *const *)left;
    const shc_tensor *b = *(const shc_tensor *const *)right;
    if (a->offset != b->offset) {
        return a->offset < b->offset ? -1 : 1;
    }
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static shc_status check_cover(const shc_tensor *const *sorted, size_t count, size_t data_bytes)
{
    size_t end = 0;
    for (size_t i = 0; i < count; i++) {
        if (sorted[i]->offset != end) {
            return refuse_tensor(sorted[i]->name, sorted[i]->offset < end
                                                      ? "overlaps another"
                                                      : "follows bytes that belong to no tensor");
        }
        end += sorted[i]->bytes;
    }
    return end == data_bytes ? SHC_OK
                             : shc_fail(SHC_ERR_ARGUMENT, "its last %zu bytes belong to no tensor",
                                        data_bytes - end);
}

shc_status shc_header_check_data(const shc_header *header, size_t data_bytes)
{
    size_t count = (size_t)header->tensors.count;
    for (size_t i = 0; i < count; i++) {
        SHC_TRY(check_tensor(&header->tensors.items[i], data_bytes));
    }
    const shc_tensor **sorted = calloc(count + 1, sizeof *sorted);
    if (sorted == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the order of %zu tensors", count);
    }
    for (size_t i = 0; i < count; i++) {
        sorted[i] = &header->tensors.items[i];
    }
    shc_sort(sorted, count, sizeof *sorted, compare_places);
    shc_status status = check_cover(sorted, count, data_bytes);
    free(sorted);
    return status;
}
