/* All that the kernels use of the GPU. The tests define the same names for the host, in
 * test/cuda/sim/block.hpp, and so run the rest of the source unchanged. */
#ifndef SHC_CUDA_BLOCK_CUH
#define SHC_CUDA_BLOCK_CUH

#include <stdint.h>

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE static __device__ __noinline__
#define SHARED __shared__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define KERNEL(name, parameter_type, most_threads, ...)        \
    extern "C" __global__ void __launch_bounds__(most_threads) \
        name(const __grid_constant__ parameter_type parameter) \
    {                                                          \
        thread_block block = {blockIdx.x, blockDim.x};         \
        __VA_ARGS__(block, parameter);                         \
    }

struct thread_block {
    unsigned index;
    unsigned threads;
    bool has_stepped = false;

    /* Each thread calls work(its index), once all have ended the step before. */
    template <typename Work> DEVICE void step(Work work)
    {
        if (has_stepped) {
            __syncthreads();
        }
        has_stepped = true;
        work(threadIdx.x);
    }

    /* `operand` numbers the buffer, up to SHC_LAUNCH_INPUTS. Only the host has a use for it. */
    template <typename T> DEVICE T load(int /* operand */, const void *address)
    {
        __builtin_assume(__isGlobal(address));
        return *static_cast<const T *>(address);
    }

    template <typename T> DEVICE void store(void *address, T value)
    {
        __builtin_assume(__isGlobal(address));
        *static_cast<T *>(address) = value;
    }
};

/* The 32 bits of high:low from bit `count`, which is below 32. */
DEVICE uint32_t funnel_shift(uint32_t low, uint32_t high, unsigned count)
{
    return __funnelshift_r(low, high, count);
}

DEVICE float from_f16(uint16_t half)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

/* Which NaN a NaN gives is left open. */
DEVICE uint16_t to_f16(float value)
{
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}

#endif
