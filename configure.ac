AC_PREREQ([2.69])
AC_INIT([shardcoll], [0.1.0])
AC_CONFIG_SRCDIR([include/shardcoll.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
# Only the tests need C++: they run the CUDA kernels on the host.
AC_PROG_CXX
AC_PROG_AWK
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

AS_CASE([$host_os], [linux*], [],
        [AC_MSG_ERROR([shardcoll needs Linux: it is built on memfd and futexes])])
AM_CONDITIONAL([HOST_X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([HOST_AARCH64], [test "$host_cpu" = aarch64])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])],
              [], [enable_werror=no])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AC_ARG_ENABLE([quick-check],
              [AS_HELP_STRING([--enable-quick-check], [let 'make check' run only a few suites])])
AM_CONDITIONAL([QUICK_CHECK], [test "$enable_quick_check" = yes])

# On x86-64, gcc clears a small struct with `rep stos`, whose start-up shows in a short call.
AC_MSG_CHECKING([for a flag that avoids string instructions])
TUNING_CFLAGS=-mmemset-strategy=unrolled_loop:256:noalign,libcall:-1:noalign
saved_CFLAGS=$CFLAGS
CFLAGS="$CFLAGS -Werror $TUNING_CFLAGS"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([extern int unused;])], [], [TUNING_CFLAGS=])
CFLAGS=$saved_CFLAGS
AC_MSG_RESULT([${TUNING_CFLAGS:-none}])
AC_SUBST([TUNING_CFLAGS])

PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.1])
PKG_CHECK_MODULES([JSONC], [json-c >= 0.15])
SHC_CHECK_CHECK
SHC_CHECK_LIBDW
SHC_CHECK_MPI
SHC_CHECK_UCX
SHC_CHECK_NCCL
SHC_CHECK_CUDA
AM_CONDITIONAL([HAVE_GPU_TESTS], [test "$have_cuda$have_check" = yesyes])

AC_CONFIG_FILES([Makefile shardcoll.pc shardcoll-mpi.pc])
AC_OUTPUT

AC_MSG_NOTICE([

  shardcoll $PACKAGE_VERSION
    prefix              $prefix
    compiler            $CC $CFLAGS
    warnings as errors  $enable_werror
    hwloc               $($PKG_CONFIG --modversion hwloc)
    json-c              $($PKG_CONFIG --modversion json-c)
    libdw               $libdw_summary
    MPI                 $mpi_summary
    UCX                 $ucx_summary
    NCCL                $nccl_summary
    CUDA                $cuda_summary
    tests               $check_summary
])
