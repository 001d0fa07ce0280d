/* Makes the kernels that parameters.h lists. */
#ifdef __CUDACC__
#include "block.cuh"
#endif

#include "copy.cuh"
#include "reduce.cuh"
#include "squares.cuh"

#define REDUCE_KERNEL(name, ...) \
    KERNEL(name, shc_reduce_parameter, SHC_MOST_THREADS, reducer<__VA_ARGS__>::run)
#define SUM_KERNEL(name, ...) \
    KERNEL(name, shc_sum_parameter, (summer<__VA_ARGS__>::THREADS), summer<__VA_ARGS__>::run)
#define COPY_KERNEL(name, ...) \
    KERNEL(name, shc_copy_parameter, SHC_MOST_THREADS, copier<__VA_ARGS__>::run)

SHC_REDUCE_KERNELS(REDUCE_KERNEL)
SHC_SUM_KERNELS(SUM_KERNEL)
SHC_COPY_KERNELS(COPY_KERNEL)
