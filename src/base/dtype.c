/* Names and sizes of dtypes and operators. */
#include "base/dtype.h"

size_t shc_dtype_size(shc_dtype dtype)
{
    return shc_dtype_bytes(dtype);
}

const char *shc_dtype_name(shc_dtype dtype)
{
    static const char *const names[] = {
        [SHC_F32] = "f32", [SHC_F64] = "f64", [SHC_BF16] = "bf16", [SHC_F16] = "f16",
        [SHC_I8] = "i8",   [SHC_U8] = "u8",   [SHC_I32] = "i32",   [SHC_I64] = "i64",
    };
    return shc_dtype_bytes(dtype) != 0 ? names[dtype] : "?";
}

const char *shc_op_name(shc_op op)
{
    static const char *const names[] = {
        [SHC_SUM] = "sum", [SHC_AVG] = "avg",   [SHC_MIN] = "min",
        [SHC_MAX] = "max", [SHC_PROD] = "prod",
    };
    return shc_op_is_valid(op) ? names[op] : "?";
}
