/* The kernels behind shc_kernels(). A build has the portable one and those of its architecture. */
#ifndef SHC_KERNEL_BUILTIN_H
#define SHC_KERNEL_BUILTIN_H

#include "kernel/kernel.h"

extern const shc_kernel shc_kernel_portable;

#if defined(__x86_64__)
#define SHC_HAVE_X86_KERNELS 1
extern const shc_kernel shc_kernel_avx512;
extern const shc_kernel shc_kernel_avx2;
#elif defined(__AARCH64EL__)
#define SHC_HAVE_NEON_KERNEL 1
extern const shc_kernel shc_kernel_neon;
#endif

#endif
