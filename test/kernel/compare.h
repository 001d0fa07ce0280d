/* Compares two kernels bit for bit, and prints TAP. It does without Check, so that a bare cross
 * compiler can build it. */
#ifndef SHC_TEST_KERNEL_COMPARE_H
#define SHC_TEST_KERNEL_COMPARE_H

#include "kernel/kernel.h"

/* `trials` is how many random reductions to try; CHECK_FULL=1 multiplies it. */
void compare_kernels(const shc_kernel *candidate, const shc_kernel *oracle, int trials);

/* Counts a check of the caller's own among these. */
void compare_report(const char *what, bool passed);

/* Prints the plan, and returns the program's exit status. */
int compare_finish(void);

#endif
