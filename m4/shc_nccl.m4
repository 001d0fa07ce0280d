# SHC_CHECK_NCCL
# Finds nccl.h and cuda.h. The plugin links neither library: it uses those that the program has
# loaded. Sets NCCL_CFLAGS, HAVE_NCCL and nccl_summary.
AC_DEFUN([SHC_CHECK_NCCL], [
AC_ARG_WITH([nccl],
            [AS_HELP_STRING([--with-nccl@<:@=DIR@:>@],
                            [let the plugin watch NCCL, with DIR/include/nccl.h. cuda.h may be
                             there too, or under CUDA_HOME or /usr/local/cuda
                             @<:@default: if found@:>@])],
            [], [with_nccl=check])
have_nccl=no
nccl_summary="no: the plugin does not watch NCCL"
NCCL_CFLAGS=
AS_CASE([$with_nccl], [yes|no|check], [],
        [AS_IF([test -f "$with_nccl/include/nccl.h"], [],
               [AC_MSG_ERROR([--with-nccl: there is no $with_nccl/include/nccl.h])])
         AS_IF([test "$with_nccl" != /usr], [NCCL_CFLAGS="-isystem $with_nccl/include"])])
AS_IF([test "$with_nccl" != no], [
    for shc_cuda in "$CUDA_HOME" /usr/local/cuda; do
        AS_IF([test -n "$shc_cuda" && test -f "$shc_cuda/include/cuda.h"],
              [AS_IF([test "$shc_cuda" != /usr],
                     [NCCL_CFLAGS="$NCCL_CFLAGS -isystem $shc_cuda/include"])
               break])
    done
    shc_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $NCCL_CFLAGS"
    AC_MSG_CHECKING([for cuda.h, and nccl.h of 2.27 or later])
    AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <cuda.h>
#include <nccl.h>]], [[_Static_assert(NCCL_VERSION_CODE >= 22700, "too old");]])], [have_nccl=yes])
    AC_MSG_RESULT([$have_nccl])
    AS_IF([test "$have_nccl" = yes],
          [AC_COMPUTE_INT([shc_nccl_minor], [NCCL_MINOR], [#include <nccl.h>])
           nccl_summary="nccl.h 2.$shc_nccl_minor"])
    CPPFLAGS=$shc_saved_CPPFLAGS])
AS_IF([test "$have_nccl" = yes], [AC_DEFINE([HAVE_NCCL], [1], [Define if nccl.h is available.])],
      [NCCL_CFLAGS=
       AS_CASE([$with_nccl], [no|check], [],
               [AC_MSG_ERROR([--with-nccl needs cuda.h, and nccl.h of 2.27 or later])])])
AC_SUBST([NCCL_CFLAGS])
AM_CONDITIONAL([HAVE_NCCL], [test "$have_nccl" = yes])
])
