/* The table of stored tensors, and the dtypes of safetensors. */
#include "model/checkpoint/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

typedef struct stored_dtype {
    const char *name;
    size_t bits;
    shc_dtype ours;
} stored_dtype;

static const stored_dtype dtypes[] = {
    {"F32", 32, SHC_F32},
    {"F64", 64, SHC_F64},
    {"BF16", 16, SHC_BF16},
    {"F16", 16, SHC_F16},
    {"I8", 8, SHC_I8},
    {"U8", 8, SHC_U8},
    {"I32", 32, SHC_I32},
    {"I64", 64, SHC_I64},
    {"BOOL", 8, SHC_DTYPE_DEFAULT},
    {"I16", 16, SHC_DTYPE_DEFAULT},
    {"U16", 16, SHC_DTYPE_DEFAULT},
    {"U32", 32, SHC_DTYPE_DEFAULT},
    {"U64", 64, SHC_DTYPE_DEFAULT},
    {"C64", 64, SHC_DTYPE_DEFAULT},
    {"F4", 4, SHC_DTYPE_DEFAULT},
    {"F6_E2M3", 6, SHC_DTYPE_DEFAULT},
    {"F6_E3M2", 6, SHC_DTYPE_DEFAULT},
    {"F8_E4M3", 8, SHC_DTYPE_DEFAULT},
    {"F8_E5M2", 8, SHC_DTYPE_DEFAULT},
    {"F8_E8M0", 8, SHC_DTYPE_DEFAULT},
};

static stored_dtype find_dtype(const char *name)
{
    for (size_t i = 0; i < SHC_COUNT_OF(dtypes); i++) {
        if (strcmp(dtypes[i].name, name) == 0) {
            return dtypes[i];
        }
    }
    return (stored_dtype){.ours = SHC_DTYPE_DEFAULT};
}

void shc_tensor_set_dtype_name(shc_tensor *tensor, const char *name)
{
    shc_copy_text(tensor->dtype_name, sizeof tensor->dtype_name, name);
    tensor->dtype = find_dtype(name).ours;
}

void shc_tensor_set_dtype(shc_tensor *tensor, shc_dtype dtype)
{
    for (size_t i = 0; i < SHC_COUNT_OF(dtypes); i++) {
        if (dtypes[i].ours == dtype) {
            shc_tensor_set_dtype_name(tensor, dtypes[i].name);
        }
    }
}

size_t shc_tensor_bits(const shc_tensor *tensor)
{
    return find_dtype(tensor->dtype_name).bits;
}

static shc_status count_elements(shc_tensor *tensor)
{
    tensor->elements = 1;
    for (int i = 0; i < tensor->dimensions; i++) {
        if (tensor->shape[i] > SHC_MAX_TENSOR_ELEMENTS ||
            __builtin_mul_overflow(tensor->elements, tensor->shape[i], &tensor->elements) ||
            tensor->elements > SHC_MAX_TENSOR_ELEMENTS) {
            return shc_fail(SHC_ERR_ARGUMENT,
                            "tensor \"%s\" is past the limit of %" PRIu64 " elements",
                            shc_brief(tensor->name).text, SHC_MAX_TENSOR_ELEMENTS);
        }
    }
    return SHC_OK;
}

static shc_status check_name(const shc_tensors *tensors, const char *name)
{
    size_t bytes = strlen(name);
    size_t most = SHC_MAX_NAME_BYTES;
    if (shc_is_state_name(name)) {
        most += strlen(SHC_STATE_PREFIX "/") + SHC_MAX_STATE_NAME_BYTES;
    }
    if (bytes == 0 || bytes > most) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" has a name of %zu bytes, not 1 to %zu",
                        shc_brief(name).text, bytes, most);
    }
    if (shc_tensors_find(tensors, name) != NULL) {
        return shc_fail(SHC_ERR_ARGUMENT, "tensor \"%s\" is listed twice", shc_brief(name).text);
    }
    return SHC_OK;
}

shc_status shc_tensors_add(shc_tensors *tensors, const shc_tensor *tensor)
{
    shc_tensor added = *tensor;
    SHC_TRY(check_name(tensors, tensor->name));
    SHC_TRY(count_elements(&added));
    if (tensors->count == SHC_MAX_TENSORS) {
        return shc_fail(SHC_ERR_ARGUMENT, "there are more than %d tensors", SHC_MAX_TENSORS);
    }
    SHC_TRY(
        shc_reserve(&tensors->items, &tensors->capacity, (size_t)tensors->count + 1, sizeof added));
    SHC_TRY(shc_names_add(&tensors->names, tensor->name, &added.name));
    tensors->items[tensors->count++] = added;
    return SHC_OK;
}

const shc_tensor *shc_tensors_find(const shc_tensors *tensors, const char *name)
{
    int number = shc_names_find(&tensors->names, name);
    return number >= 0 ? &tensors->items[number] : NULL;
}

void shc_tensors_free(shc_tensors *tensors)
{
    shc_names_free(&tensors->names);
    free(tensors->items);
}

shc_tensor_name shc_state_name(const char *state, const char *parameter)
{
    shc_tensor_name name;
    snprintf(name.text, sizeof name.text, SHC_STATE_PREFIX "%s/%s", state, parameter);
    return name;
}

shc_phrase shc_brief(const char *text)
{
    shc_phrase brief;
    shc_abridge_text(brief.text, sizeof brief.text, text);
    return brief;
}
