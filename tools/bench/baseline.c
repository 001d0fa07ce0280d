/* MPI's datatypes and operators for shardcoll's, and the malloc settings that MPI is timed with. */
#include "bench/baseline.h"

#include <malloc.h>
#include <string.h>

#include "base/dtype.h"

static const baseline_arithmetic *open_arithmetic;

static void run_kernel(const baseline_arithmetic *arithmetic, const void *other, void *data,
                       size_t elements, int divisor)
{
    const shc_kernel_input inputs[] = {{data, arithmetic->dtype}, {other, arithmetic->dtype}};
    arithmetic->kernel->reduce(&(shc_reduction){.output = data,
                                                .output_dtype = arithmetic->dtype,
                                                .op = arithmetic->op,
                                                .inputs = inputs,
                                                .input_count = other != NULL ? 2 : 1,
                                                .divisor = divisor,
                                                .scale = 1,
                                                .elements = elements});
}

static void combine_halves(void *other, void *data, int *elements, MPI_Datatype *type)
{
    (void)type;
    run_kernel(open_arithmetic, other, data, (size_t)*elements, 1);
}

void baseline_open(baseline_arithmetic *arithmetic, const shc_kernel *kernel, shc_dtype dtype,
                   shc_op op)
{
    const MPI_Datatype types[] = {
        [SHC_F32] = MPI_FLOAT,    [SHC_F64] = MPI_DOUBLE,  [SHC_BF16] = MPI_UINT16_T,
        [SHC_F16] = MPI_UINT16_T, [SHC_I8] = MPI_INT8_T,   [SHC_U8] = MPI_UINT8_T,
        [SHC_I32] = MPI_INT32_T,  [SHC_I64] = MPI_INT64_T,
    };
    const MPI_Op ops[] = {[SHC_SUM] = MPI_SUM,
                          [SHC_AVG] = MPI_SUM,
                          [SHC_MIN] = MPI_MIN,
                          [SHC_MAX] = MPI_MAX,
                          [SHC_PROD] = MPI_PROD};
    *arithmetic = (baseline_arithmetic){kernel, dtype, op, types[dtype], ops[op]};
    open_arithmetic = arithmetic;
    if (shc_dtype_is_half(dtype)) {
        MPI_Op_create(combine_halves, /*commute=*/1, &arithmetic->mpi_op);
    }
}

void baseline_close(baseline_arithmetic *arithmetic)
{
    if (shc_dtype_is_half(arithmetic->dtype)) {
        MPI_Op_free(&arithmetic->mpi_op);
    }
    open_arithmetic = NULL;
}

void baseline_finish_mean(const baseline_arithmetic *arithmetic, void *data, size_t elements,
                          int ranks)
{
    if (arithmetic->op == SHC_AVG) {
        run_kernel(arithmetic, NULL, data, elements, ranks);
    }
}

bool baseline_tune_malloc(void)
{
#ifdef M_MMAP_MAX
    return mallopt(M_MMAP_MAX, 0) == 1 && mallopt(M_TRIM_THRESHOLD, -1) == 1;
#else
    return false;
#endif
}

short_text baseline_library(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = '\0';
    return format_name(version);
}
