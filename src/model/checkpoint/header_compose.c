/* Lays out a safetensors file, and writes its header. */
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>

#include "base/dtype.h"
#include "base/error.h"
#include "model/checkpoint/header.h"

enum {
    WIDEST_ELEMENT_BYTES = 8
};

/* The format allows no padding. With the widest dtypes first, each element is aligned all the same,
 * which readers that map the file need. */
size_t shc_header_place(shc_header *header)
{
    size_t end = 0;
    for (size_t width = WIDEST_ELEMENT_BYTES; width > 0; width /= 2) {
        for (int i = 0; i < header->tensors.count; i++) {
            shc_tensor *tensor = &header->tensors.items[i];
            if (shc_dtype_bytes(tensor->dtype) == width) {
                tensor->offset = end;
                tensor->bytes = tensor->elements * width;
                end += tensor->bytes;
            }
        }
    }
    return end;
}

static void put_name(FILE *out, const char *name)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)name; *at != '\0'; at++) {
        if (*at == '"' || *at == '\\') {
            fprintf(out, "\\%c", *at);
        } else if (*at < ' ') {
            fprintf(out, "\\u%04x", *at);
        } else {
            fputc(*at, out);
        }
    }
    fputc('"', out);
}

static void put_tensor(FILE *out, const shc_tensor *tensor)
{
    put_name(out, tensor->name);
    fprintf(out, ":{\"dtype\":\"%s\",\"shape\":[", tensor->dtype_name);
    for (int i = 0; i < tensor->dimensions; i++) {
        fprintf(out, "%s%zu", i > 0 ? "," : "", tensor->shape[i]);
    }
    fprintf(out, "],\"data_offsets\":[%zu,%zu]}", tensor->offset, tensor->offset + tensor->bytes);
}

static void put_count(FILE *out, const char *key, uint64_t count)
{
    fprintf(out, ",\"%s\":\"%" PRIu64 "\"", key, count);
}

static bool put_metadata(FILE *out, const shc_metadata *metadata)
{
    /* The program's own locale may have a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (plain == (locale_t)0) {
        return false;
    }
    locale_t own = uselocale(plain);
    fprintf(out, "\"" SHC_METADATA_NAME "\":{\"format\":\"pt\"");
    put_count(out, SHC_VERSION_KEY, metadata->version);
    put_count(out, SHC_STEP_KEY, metadata->step);
    if (metadata->loss_scale != 0) {
        fprintf(out, ",\"" SHC_LOSS_SCALE_KEY "\":\"%.17g\"", metadata->loss_scale);
    }
    if (metadata->clean_steps != 0) {
        put_count(out, SHC_CLEAN_STEPS_KEY, metadata->clean_steps);
    }
    if (metadata->overflows != 0) {
        put_count(out, SHC_OVERFLOWS_KEY, metadata->overflows);
    }
    fputc('}', out);
    uselocale(own);
    freelocale(plain);
    return true;
}

/* Spaces stand in for the length. */
static bool put_header(FILE *out, const shc_header *header)
{
    fprintf(out, "%*s{", SHC_LENGTH_BYTES, "");
    bool has_metadata = put_metadata(out, &header->metadata);
    for (int i = 0; i < header->tensors.count; i++) {
        fputc(',', out);
        put_tensor(out, &header->tensors.items[i]);
    }
    fputc('}', out);
    size_t bytes = (size_t)ftell(out);
    fprintf(out, "%*s", (int)(shc_round_up(bytes, WIDEST_ELEMENT_BYTES) - bytes), "");
    return has_metadata && !ferror(out);
}

shc_status shc_header_compose(const shc_header *header, char **start, size_t *bytes)
{
    *start = NULL;
    FILE *out = open_memstream(start, bytes);
    bool is_whole = out != NULL && put_header(out, header);
    if (out == NULL || fclose(out) != 0 || !is_whole || *start == NULL) {
        return shc_fail(SHC_ERR_MEMORY, "out of memory for the header");
    }
    size_t length = *bytes - SHC_LENGTH_BYTES;
    if (length > SHC_MAX_HEADER_BYTES) {
        return shc_fail(SHC_ERR_ARGUMENT,
                        "its header would have %zu bytes, and the limit is %d MiB", length,
                        SHC_MAX_HEADER_BYTES >> 20);
    }
    for (int i = 0; i < SHC_LENGTH_BYTES; i++) {
        (*start)[i] = (char)(length >> 8 * i);
    }
    return SHC_OK;
}
