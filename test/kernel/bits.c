/* The portable kernel gives the reference's bits, and every kernel that this CPU runs gives the
 * portable one's. With a kernel's name as the argument, only that one is compared. */
#include <stdio.h>
#include <stdlib.h>

#include "kernel/builtin.h"
#include "kernel/compare.h"
#include "kernel/reference.h"

int main(int argc, char **argv)
{
    if (argc > 1) {
        const shc_kernel *named = NULL;
        if (shc_kernel_choose(argv[1], &named) != SHC_OK) {
            printf("Bail out! %s\n", shc_last_error());
            return EXIT_FAILURE;
        }
        compare_kernels(named, &shc_kernel_portable, 5000);
        return compare_finish();
    }
    compare_kernels(&shc_kernel_portable, &reference_kernel, 2000);
    for (const shc_kernel *const *each = shc_kernels(); *each != &shc_kernel_portable; each++) {
        if ((*each)->runs_here()) {
            compare_kernels(*each, &shc_kernel_portable, 20000);
        } else {
            printf("# this CPU does not run %s\n", (*each)->name);
        }
    }
    return compare_finish();
}
