/* Reads the header of a safetensors file: {"name": {"dtype": "BF16", "shape": [2, 3]}, ...}.
 *
 * json-c gets one name or one value at a time. Given the whole object, it would drop all but the
 * last of equal names, cut a name at a NUL, and take memory without bound. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "output.h"
#include "parameters.h"

enum {
    LENGTH_BYTES = 8 /* a safetensors file starts with its header's length, little-endian */
};

typedef struct header_reader {
    char *text; /* with a NUL after its `bytes` */
    size_t bytes;
    size_t at;
    json_tokener *tokener;
    json_object *names; /* those read so far, as a set */
} header_reader;

static shc_status read_exactly(int file, void *to, size_t bytes, size_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(file, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got <= 0) {
            return shc_fail(SHC_ERR_SYSTEM, "cannot read it: %s",
                            got < 0 ? strerror(errno) : "it ends early");
        }
        done += (size_t)got;
    }
    return SHC_OK;
}

static bool has_suffix(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

static shc_status locate_header(const char *path, int file, size_t *offset, size_t *bytes)
{
    struct stat facts;
    if (fstat(file, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return shc_fail(SHC_ERR_ARGUMENT, "it is not a regular file");
    }
    size_t file_bytes = (size_t)facts.st_size;
    unsigned char start[LENGTH_BYTES] = {0};
    size_t start_bytes = shc_min(file_bytes, sizeof start);
    SHC_TRY(read_exactly(file, start, start_bytes, 0));

    /* JSON never has a NUL, and the length of a header always does. */
    *offset = 0;
    *bytes = file_bytes;
    if (memchr(start, 0, start_bytes) != NULL || has_suffix(path, ".safetensors")) {
        *offset = LENGTH_BYTES;
        *bytes = 0;
        for (int i = LENGTH_BYTES - 1; i >= 0; i--) {
            *bytes = *bytes << 8 | start[i];
        }
    }
    if (*offset > file_bytes || *bytes > file_bytes - *offset) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "it is cut short, or is not a safetensors file: it has %zu bytes, and "
                        "announces a header of %zu",
                        file_bytes, *bytes);
    }
    if (*bytes > PARAMETERS_MAX_HEADER_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT, "its header has %zu bytes, and the limit is %s", *bytes,
                        format_bytes(PARAMETERS_MAX_HEADER_BYTES).text);
    }
    return SHC_OK;
}

static shc_status read_header(const char *path, int file, header_reader *reader)
{
    size_t offset;
    SHC_TRY(locate_header(path, file, &offset, &reader->bytes));
    reader->text = calloc(reader->bytes + 1, 1);
    reader->tokener = json_tokener_new();
    reader->names = json_object_new_object();
    if (reader->text == NULL || reader->tokener == NULL || reader->names == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for a header of %zu bytes", reader->bytes);
    }
    json_tokener_set_flags(reader->tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8 |
                                                JSON_TOKENER_ALLOW_TRAILING_CHARS);
    return read_exactly(file, reader->text, reader->bytes, offset);
}

static shc_status refuse_syntax(const header_reader *reader, const char *problem)
{
    if (reader->at >= reader->bytes) {
        return shc_fail(SHC_ERR_ARGUMENT, "its JSON is cut short after %zu bytes", reader->bytes);
    }
    return shc_fail(SHC_ERR_ARGUMENT, "bad JSON at byte %zu of the header: %s", reader->at,
                    problem);
}

static void skip_space(header_reader *reader)
{
    reader->at += strspn(reader->text + reader->at, " \t\r\n");
}

static bool take(header_reader *reader, char wanted)
{
    skip_space(reader);
    bool found = reader->text[reader->at] == wanted;
    reader->at += found;
    return found;
}

static shc_status read_value(header_reader *reader, json_object **value)
{
    size_t bytes = shc_min(reader->bytes - reader->at, PARAMETERS_MAX_ENTRY_BYTES);
    json_tokener_reset(reader->tokener);
    *value = json_tokener_parse_ex(reader->tokener, reader->text + reader->at, (int)bytes);
    enum json_tokener_error error = json_tokener_get_error(reader->tokener);
    if (error == json_tokener_continue && bytes == PARAMETERS_MAX_ENTRY_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT, "the entry at byte %zu of the header is longer than %s",
                        reader->at, format_bytes(PARAMETERS_MAX_ENTRY_BYTES).text);
    }
    reader->at += json_tokener_get_parse_end(reader->tokener);
    return error == json_tokener_success ? SHC_OK
                                         : refuse_syntax(reader, json_tokener_error_desc(error));
}

static shc_status refuse_tensor(const char *name, const char *problem)
{
    return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" %s", format_name(name).text, problem);
}

static shc_status check_name(header_reader *reader, const char *name, size_t bytes)
{
    if (strlen(name) != bytes) {
        return refuse_tensor(name, "has a NUL in its name");
    }
    if (bytes == 0 || bytes > SHC_MAX_NAME_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" has a name of %zu bytes, not 1 to %d",
                        format_name(name).text, bytes, SHC_MAX_NAME_BYTES);
    }
    if (json_object_object_get_ex(reader->names, name, NULL)) {
        return refuse_tensor(name, "is listed twice");
    }
    if (json_object_object_add(reader->names, name, NULL) != 0) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the names of the tensors");
    }
    return SHC_OK;
}

static shc_dtype find_dtype(const char *name)
{
    static const char *const names[] = {
        [SHC_F32] = "F32", [SHC_F64] = "F64", [SHC_BF16] = "BF16", [SHC_F16] = "F16",
        [SHC_I8] = "I8",   [SHC_U8] = "U8",   [SHC_I32] = "I32",   [SHC_I64] = "I64",
    };
    for (size_t dtype = SHC_F32; dtype < SHC_COUNT_OF(names); dtype++) {
        if (strcmp(name, names[dtype]) == 0) {
            return (shc_dtype)dtype;
        }
    }
    return SHC_DTYPE_DEFAULT;
}

static shc_status add_tensor(parameter_list *list, const char *name, json_object *tensor)
{
    json_object *dtype = json_object_object_get(tensor, "dtype");
    json_object *shape = json_object_object_get(tensor, "shape");
    if (!json_object_is_type(dtype, json_type_string) ||
        !json_object_is_type(shape, json_type_array)) {
        return refuse_tensor(name, "must be like {\"dtype\": \"BF16\", \"shape\": [2, 3]}");
    }
    size_t dimensions = json_object_array_length(shape);
    if (dimensions > SHC_MAX_DIMENSIONS) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" has %zu dimensions, and the limit is %d",
                        format_name(name).text, dimensions, SHC_MAX_DIMENSIONS);
    }
    parameter_entry entry = {.dtype = find_dtype(json_object_get_string(dtype)),
                             .dimensions = (int)dimensions};
    for (size_t i = 0; i < dimensions; i++) {
        json_object *extent = json_object_array_get_idx(shape, i);
        if (!json_object_is_type(extent, json_type_int) || json_object_get_int64(extent) < 0) {
            return refuse_tensor(name, "has an extent that is not a whole number of 0 or more");
        }
        entry.shape[i] = (size_t)json_object_get_int64(extent);
    }
    return parameters_add(list, name, &entry);
}

/* The caller frees `key` and `value`, also after a failure. */
static shc_status read_entry(header_reader *reader, parameter_list *list, json_object **key,
                             json_object **value)
{
    skip_space(reader);
    if (reader->text[reader->at] != '"') {
        return refuse_syntax(reader, "expected a tensor's name in quotes");
    }
    SHC_TRY(read_value(reader, key));
    if (!take(reader, ':')) {
        return refuse_syntax(reader, "expected ':'");
    }
    SHC_TRY(read_value(reader, value));
    const char *name = json_object_get_string(*key);
    SHC_TRY(check_name(reader, name, (size_t)json_object_get_string_len(*key)));
    return strcmp(name, "__metadata__") == 0 ? SHC_OK : add_tensor(list, name, *value);
}

static shc_status read_entries(header_reader *reader, parameter_list *list)
{
    if (!take(reader, '{')) {
        return refuse_syntax(reader, "expected '{', the start of a safetensors header");
    }
    for (bool first = true; !take(reader, '}'); first = false) {
        if (!first && !take(reader, ',')) {
            return refuse_syntax(reader, "expected ',' or '}'");
        }
        json_object *key = NULL;
        json_object *value = NULL;
        shc_status status = read_entry(reader, list, &key, &value);
        json_object_put(key);
        json_object_put(value);
        SHC_TRY(status);
    }
    skip_space(reader);
    return reader->at == reader->bytes ? SHC_OK : refuse_syntax(reader, "text after the last '}'");
}

shc_status parameters_read_file(const char *path, parameter_list *list)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return shc_fail(SHC_ERR_ARGUMENT, "cannot open it: %s (the built-in model is gpt2)",
                        strerror(errno));
    }
    header_reader reader = {0};
    shc_status status = read_header(path, file, &reader);
    if (status == SHC_OK) {
        status = read_entries(&reader, list);
    }
    if (reader.tokener != NULL) {
        json_tokener_free(reader.tokener);
    }
    json_object_put(reader.names);
    free(reader.text);
    close(file);
    return status;
}
