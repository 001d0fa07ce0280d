/* Keeps the calling thread's floating-point mode out of the results. PyTorch and programs built
 * with -ffast-math flush denormals; others round another way, or trap. */
#ifndef SHC_KERNEL_FLOAT_MODE_H
#define SHC_KERNEL_FLOAT_MODE_H

#include <stdint.h>

#include "kernel/kernel.h"

typedef void shc_reduce_function(const shc_reduction *reduction);

/* Runs `reduce` rounding to nearest even, with denormals and without traps, and then gives the
 * thread its own mode back. */
void shc_reduce_switching_mode(shc_reduce_function *reduce, const shc_reduction *reduction);

#if defined(__x86_64__)

enum {
    SHC_FLOAT_MODE_DEFAULT = 0x1f80, /* MXCSR with every exception masked */
    SHC_FLOAT_MODE_FLAGS = 0x3f      /* what has happened so far, which changes no result */
};
#define SHC_HAVE_FLOAT_MODE 1

static inline uint64_t shc_float_mode(void)
{
    uint32_t mxcsr;
    __asm__ volatile("stmxcsr %0" : "=m"(mxcsr));
    return mxcsr;
}

static inline void shc_set_float_mode(uint64_t mode)
{
    uint32_t mxcsr = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(mxcsr) : "memory");
}

#elif defined(__aarch64__)

enum {
    SHC_FLOAT_MODE_DEFAULT = 0,
    SHC_FLOAT_MODE_FLAGS = 0 /* they are in FPSR */
};
#define SHC_HAVE_FLOAT_MODE 1

static inline uint64_t shc_float_mode(void)
{
    uint64_t fpcr;
    __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
}

static inline void shc_set_float_mode(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#endif

/* Reading the mode is far cheaper than setting it, and most threads never leave the default. */
static inline void shc_reduce_in_default_mode(shc_reduce_function *reduce,
                                              const shc_reduction *reduction)
{
#ifdef SHC_HAVE_FLOAT_MODE
    if ((shc_float_mode() & ~(uint64_t)SHC_FLOAT_MODE_FLAGS) == SHC_FLOAT_MODE_DEFAULT) {
        reduce(reduction);
        return;
    }
#endif
    shc_reduce_switching_mode(reduce, reduction);
}

#endif
