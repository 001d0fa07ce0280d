/* Switches the floating-point mode around a reduction. Compilers assume that the mode never
 * changes, so the arithmetic stays behind a function pointer, where they cannot move it. */
#include "kernel/float_mode.h"

#include <fenv.h>

void shc_reduce_switching_mode(shc_reduce_function *reduce, const shc_reduction *reduction)
{
#ifdef SHC_HAVE_FLOAT_MODE
    uint64_t callers = shc_float_mode();
    shc_set_float_mode(SHC_FLOAT_MODE_DEFAULT | (callers & SHC_FLOAT_MODE_FLAGS));
    reduce(reduction);
    shc_set_float_mode(callers);
#else
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    reduce(reduction);
    fesetenv(&callers);
#endif
}
