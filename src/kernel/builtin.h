/* The kernels behind shc_kernels(). A build has the portable one and those of its architecture. */
#ifndef SHC_KERNEL_BUILTIN_H
#define SHC_KERNEL_BUILTIN_H

#include "kernel/kernel.h"

extern const shc_kernel shc_kernel_portable;

#endif
