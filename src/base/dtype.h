/* What dtypes and operators are called, and which dtypes belong together. */
#ifndef SHC_BASE_DTYPE_H
#define SHC_BASE_DTYPE_H

#include "base/util.h"

/* "bf16", "sum" and so on; "?" for a value that is not one. */
SHC_PRIVATE const char *shc_dtype_name(shc_dtype dtype);
SHC_PRIVATE const char *shc_op_name(shc_op op);

/* shc_dtype_size(), for paths where a call across the library's boundary would show. */
static inline size_t shc_dtype_bytes(shc_dtype dtype)
{
    switch (dtype) {
    case SHC_I8:
    case SHC_U8:
        return 1;
    case SHC_BF16:
    case SHC_F16:
        return 2;
    case SHC_F32:
    case SHC_I32:
        return 4;
    case SHC_F64:
    case SHC_I64:
        return 8;
    default:
        return 0;
    }
}

static inline bool shc_op_is_valid(shc_op op)
{
    return op >= SHC_SUM && op <= SHC_PROD;
}

static inline bool shc_dtype_is_half(shc_dtype dtype)
{
    return dtype == SHC_BF16 || dtype == SHC_F16;
}

/* The dtypes that are computed in fp32, and convert to each other. */
static inline bool shc_dtype_uses_f32(shc_dtype dtype)
{
    return dtype == SHC_F32 || shc_dtype_is_half(dtype);
}

static inline bool shc_dtypes_convert(shc_dtype from, shc_dtype to)
{
    return from == to || (shc_dtype_uses_f32(from) && shc_dtype_uses_f32(to));
}

static inline bool shc_dtype_is_float(shc_dtype dtype)
{
    return dtype == SHC_F64 || shc_dtype_uses_f32(dtype);
}

#endif
