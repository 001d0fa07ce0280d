# SHC_CHECK_LIBDW
# Finds elfutils' libdw through pkg-config. Before 0.178 it loads its back ends with dlopen(), which
# the watchdog must not call. Sets LIBDW_CFLAGS, LIBDW_LIBS, HAVE_LIBDW and libdw_summary.
AC_DEFUN([SHC_CHECK_LIBDW], [
AC_ARG_WITH([libdw],
            [AS_HELP_STRING([--with-libdw],
                            [show stacks and source lines in reports @<:@default: if found@:>@])],
            [], [with_libdw=check])
have_libdw=no
libdw_summary="no: reports give addresses, and only the innermost of a stack"
AS_CASE([$with_libdw], [yes|no|check], [],
        [AC_MSG_ERROR([--with-libdw takes no prefix: add its folder to PKG_CONFIG_PATH])])
AS_IF([test "$with_libdw" != no], [
    PKG_CHECK_MODULES([LIBDW], [libdw >= 0.178 libelf],
        [have_libdw=yes libdw_summary=$($PKG_CONFIG --modversion libdw)],
        [AS_IF([test "$with_libdw" = yes],
               [AC_MSG_ERROR([--with-libdw was given, but libdw 0.178 or later was not found])])])])
AS_IF([test "$have_libdw" = yes], [AC_DEFINE([HAVE_LIBDW], [1], [Define if libdw is available.])])
AM_CONDITIONAL([HAVE_LIBDW], [test "$have_libdw" = yes])
])
