# SHC_CHECK_UCX
# Finds UCX's headers through pkg-config, and the folder from which its library is loaded at run
# time. Sets UCX_CFLAGS, UCX_LIBDIR, HAVE_UCX and ucx_summary.
AC_DEFUN([SHC_CHECK_UCX], [
AC_ARG_WITH([ucx],
            [AS_HELP_STRING([--with-ucx@<:@=PREFIX@:>@],
                            [use UCX between hosts @<:@default: if found@:>@])],
            [], [with_ucx=check])
have_ucx=no
ucx_summary="no: only MPI can join hosts"
AS_CASE([$with_ucx], [yes|no|check], [ucx_module=ucx], [ucx_module=$with_ucx/lib/pkgconfig/ucx.pc])
AS_IF([test "$with_ucx" != no], [
    AS_IF([$PKG_CONFIG --atleast-version=1.13 "$ucx_module"], [have_ucx=yes],
          [test "$with_ucx" != check],
          [AC_MSG_ERROR([--with-ucx was given, but UCX 1.13 or later was not found])])])
AS_IF([test "$have_ucx" = yes], [
    UCX_CFLAGS=$($PKG_CONFIG --cflags-only-I "$ucx_module" | sed 's/\(^\| \)-I/\1-isystem /g')
    ucx_libdir=$($PKG_CONFIG --variable=libdir "$ucx_module")
    ucx_summary="$($PKG_CONFIG --modversion "$ucx_module"), from $ucx_libdir"
    AC_DEFINE([HAVE_UCX], [1], [Define if UCX is available.])
    AC_DEFINE_UNQUOTED([UCX_LIBDIR], ["$ucx_libdir"], [The folder of libucp.])])
AC_SUBST([UCX_CFLAGS])
AC_SUBST([have_ucx])
AM_CONDITIONAL([HAVE_UCX], [test "$have_ucx" = yes])
])
