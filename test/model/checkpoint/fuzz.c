/* Fuzzes the readers of safetensors headers and of indexes. An input is a file. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/dtype.h"
#include "model/checkpoint/file.h"
#include "model/checkpoint/header.h"
#include "model/checkpoint/weight_map.h"

static void demand(bool condition)
{
    if (!condition) {
        abort();
    }
}

/* What a load relies on. */
static void check_tensors(const shc_tensors *tensors, size_t data_bytes)
{
    for (int i = 0; i < tensors->count; i++) {
        const shc_tensor *tensor = &tensors->items[i];
        size_t element_bytes = shc_dtype_bytes(tensor->dtype);
        demand(shc_tensors_find(tensors, tensor->name) == tensor);
        demand(tensor->offset <= data_bytes && tensor->bytes <= data_bytes - tensor->offset);
        demand(element_bytes == 0 || tensor->bytes == tensor->elements * element_bytes);
    }
}

/* JSON on its own is tried with as much data as it claims, which mutations would seldom hit. */
static void read_header(const shc_file_text *json, size_t data_bytes)
{
    shc_header header = {0};
    if (shc_header_parse(&header, json->text, json->bytes) == SHC_OK) {
        for (int i = 0; i < header.tensors.count && json->offset == 0; i++) {
            data_bytes += header.tensors.items[i].bytes;
        }
        if (shc_header_check_data(&header, data_bytes % INT64_MAX) == SHC_OK) {
            check_tensors(&header.tensors, data_bytes % INT64_MAX);
        }
    }
    shc_tensors_free(&header.tensors);
}

static void read_index(const shc_file_text *json)
{
    shc_weight_map index = {0};
    if (shc_weight_map_parse(&index, json->text, json->bytes) == SHC_OK) {
        for (int i = 0; i < index.tensor_names.count; i++) {
            const char *file = index.entries[i].file;
            demand(shc_weight_map_puts(&index, index.entries[i].tensor, file));
            demand(file[0] != '/' && strncmp(file, "../", 3) != 0 && strstr(file, "/../") == NULL);
        }
    }
    shc_weight_map_free(&index);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int file = memfd_create("input", 0);
    demand(file >= 0 && shc_file_write(file, data, size, 0) == SHC_OK);
    shc_file_text json;
    if (shc_file_read_text(file, "input", size, &json) == SHC_OK) {
        read_header(&json, size - json.offset - json.bytes);
        read_index(&json);
    }
    free(json.text);
    close(file);
    return 0;
}
