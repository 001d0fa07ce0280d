# SHC_CHECK_MPI
# Finds Open MPI through pkg-config, under the prefix given to --with-mpi if there is one.
# Sets MPI_CFLAGS, MPI_LIBS, MPIRUN, HAVE_MPI and mpi_summary.
AC_DEFUN([SHC_CHECK_MPI], [
AC_ARG_WITH([mpi],
            [AS_HELP_STRING([--with-mpi@<:@=PREFIX@:>@],
                            [build libshardcoll-mpi and the benchmarks @<:@default: if found@:>@])],
            [], [with_mpi=check])
have_mpi=no
mpi_prefix=
mpi_summary="no: libshardcoll-mpi and 'shardcoll bench' are left out"
AS_IF([test "$with_mpi" != no], [
    saved_pkg_config_path=$PKG_CONFIG_PATH
    AS_CASE([$with_mpi], [yes|check], [], [
        AS_IF([test ! -f "$with_mpi/lib/pkgconfig/ompi-c.pc"],
              [AC_MSG_ERROR([--with-mpi: $with_mpi/lib/pkgconfig/ompi-c.pc does not exist])])
        export PKG_CONFIG_PATH="$with_mpi/lib/pkgconfig:$PKG_CONFIG_PATH"])
    PKG_CHECK_MODULES([MPI], [ompi-c >= 4.1],
        [have_mpi=yes
         # Without this, C++ programs get Open MPI 4's C++ bindings, which are another library.
         MPI_CFLAGS="$MPI_CFLAGS -DOMPI_SKIP_MPICXX"
         mpi_prefix=$($PKG_CONFIG --variable=prefix ompi-c)
         mpi_summary="Open MPI $($PKG_CONFIG --modversion ompi-c)"],
        [AS_IF([test "$with_mpi" != check],
               [AC_MSG_ERROR([--with-mpi was given, but Open MPI 4.1 or later was not found])])])
    PKG_CONFIG_PATH=$saved_pkg_config_path])
# The launcher must be the library's own. The first on PATH may be another MPI's, as under conda.
AC_ARG_VAR([MPIRUN], [Open MPI's launcher, for the tests])
AC_PATH_PROGS([MPIRUN], [mpirun.openmpi mpirun], [mpirun], [$mpi_prefix/bin])
AS_IF([test "$have_mpi" = yes], [AC_DEFINE([HAVE_MPI], [1], [Define if MPI is available.])])
AM_CONDITIONAL([HAVE_MPI], [test "$have_mpi" = yes])
])
