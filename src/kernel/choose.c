/* Lists the kernels of this build, and picks one by name. */
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "kernel/builtin.h"

static const shc_kernel *const kernels[] = {
#ifdef SHC_HAVE_X86_KERNELS
    &shc_kernel_avx512,   &shc_kernel_avx2,
#endif
#ifdef SHC_HAVE_NEON_KERNEL
    &shc_kernel_neon,
#endif
    &shc_kernel_portable, NULL,
};

const shc_kernel *const *shc_kernels(void)
{
    return kernels;
}

static shc_status refuse(shc_status status, const char *name, const char *reason)
{
    char choices[64] = "auto";
    for (const shc_kernel *const *each = kernels; *each != NULL; each++) {
        if ((*each)->runs_here()) {
            size_t used = strlen(choices);
            snprintf(choices + used, sizeof(choices) - used, ", %s", (*each)->name);
        }
    }
    return shc_fail(status, "SHC_KERNEL is \"%.64s\", %s: use one of %s", name, reason, choices);
}

shc_status shc_kernel_choose(const char *name, const shc_kernel **kernel)
{
    SHC_REQUIRE(name);
    SHC_REQUIRE(kernel);
    bool automatic = strcmp(name, "auto") == 0;
    for (const shc_kernel *const *each = kernels; *each != NULL; each++) {
        if (!automatic && strcmp(name, (*each)->name) != 0) {
            continue;
        }
        if ((*each)->runs_here()) {
            *kernel = *each;
            return SHC_OK;
        }
        if (!automatic) {
            return refuse(SHC_ERR_UNSUPPORTED, name,
                          "which this CPU or its operating system cannot run");
        }
    }
    return refuse(SHC_ERR_ARGUMENT, name, "which is not a kernel of this build");
}
