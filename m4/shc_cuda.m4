# SHC_CHECK_CUDA
# Finds nvcc and cuda.h. Nothing of CUDA's is linked: the kernels are embedded, and the driver is
# the one that the program has loaded. Sets NVCC, CUOBJDUMP, CUDA_CFLAGS, HAVE_CUDA, HAVE_CUOBJDUMP
# and cuda_summary.
AC_DEFUN([SHC_CHECK_CUDA], [
AC_ARG_WITH([cuda],
            [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
                            [take GPU memory, with DIR/bin/nvcc and DIR/include/cuda.h. Without DIR,
                             nvcc is under CUDA_HOME, on the PATH or under /usr/local/cuda
                             @<:@default: if found@:>@])],
            [], [with_cuda=check])
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [more flags for it, such as -ccbin g++-13])
AC_ARG_VAR([CUOBJDUMP], [CUDA's cuobjdump, for a test of the kernels' machine code])
have_cuda=no
cuda_summary="no: buffers must be in host memory"
CUDA_CFLAGS=
AS_CASE([$with_cuda],
        [yes|no|check], [shc_cuda_path=${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin],
        [shc_cuda_path=$with_cuda/bin])
AS_IF([test "$with_cuda" != no], [
    AC_PATH_PROG([NVCC], [nvcc], [], [$shc_cuda_path])
    AC_PATH_PROG([CUOBJDUMP], [cuobjdump], [], [$shc_cuda_path])
    AS_IF([test -n "$NVCC"], [_SHC_TRY_CUDA], [shc_cuda_lack="there is no nvcc"])
    AS_IF([test "$have_cuda" = yes],
          [AC_DEFINE([HAVE_CUDA], [1], [Define if nvcc and cuda.h are available.])
           cuda_summary="$($NVCC --version | sed -n 's/.*release \([[0-9.]]*\).*/\1/p'), $NVCC"],
          [test "$with_cuda" = check],
          [CUDA_CFLAGS=
           cuda_summary="no: $shc_cuda_lack, so buffers must be in host memory"],
          [AC_MSG_ERROR([--with-cuda=$with_cuda was given, but $shc_cuda_lack])])])
AC_SUBST([CUDA_CFLAGS])
AM_CONDITIONAL([HAVE_CUDA], [test "$have_cuda" = yes])
AM_CONDITIONAL([HAVE_CUOBJDUMP], [test -n "$CUOBJDUMP"])
])

# _SHC_TRY_CUDA
# Sets have_cuda if NVCC works and cuda.h lies beside it, and otherwise shc_cuda_lack.
AC_DEFUN([_SHC_TRY_CUDA], [
shc_cuda_root=$(dirname "$(dirname "$(readlink -f "$(command -v "$NVCC")")")")
AS_CASE([$with_cuda], [yes|check], [], [shc_cuda_root=$with_cuda])
AS_IF([test "$shc_cuda_root" != /usr && test -f "$shc_cuda_root/include/cuda.h"],
      [CUDA_CFLAGS="-isystem $shc_cuda_root/include"])
shc_saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $CUDA_CFLAGS"
AC_MSG_CHECKING([for cuda.h of 11.8 or later])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <cuda.h>]],
                                   [[_Static_assert(CUDA_VERSION >= 11080, "too old");]])],
                  [have_cuda=yes], [shc_cuda_lack="there is no cuda.h of 11.8 or later"])
AC_MSG_RESULT([$have_cuda])
CPPFLAGS=$shc_saved_CPPFLAGS
AS_IF([test "$have_cuda" = yes], [
    AC_MSG_CHECKING([whether $NVCC compiles for sm_90])
    echo '__global__ void kernel() {}' >conftest.cu
    AS_IF([$NVCC $NVCCFLAGS -std=c++17 -arch=sm_90 -cubin -o conftest.cubin conftest.cu \
               >&AS_MESSAGE_LOG_FD 2>&1], [],
          [have_cuda=no shc_cuda_lack="$NVCC cannot compile for sm_90 (see config.log)"])
    rm -f conftest.cu conftest.cubin
    AC_MSG_RESULT([$have_cuda])])
])
