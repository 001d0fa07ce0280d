# SHC_CHECK_CHECK
# Finds Check, for the tests. Sets CHECK_CFLAGS, CHECK_LIBS, HAVE_CHECK and check_summary.
AC_DEFUN([SHC_CHECK_CHECK], [
AC_ARG_WITH([check],
            [AS_HELP_STRING([--with-check], [build the tests @<:@default: if found@:>@])],
            [], [with_check=check])
have_check=no
check_summary="no: 'make check' needs the Check library"
AS_CASE([$with_check], [yes|no|check], [],
        [AC_MSG_ERROR([--with-check takes no prefix: add its folder to PKG_CONFIG_PATH])])
AS_IF([test "$with_check" != no], [
    PKG_CHECK_MODULES([CHECK], [check >= 0.15],
        [have_check=yes check_summary="Check $($PKG_CONFIG --modversion check)"],
        [AS_IF([test "$with_check" = yes],
               [AC_MSG_ERROR([--with-check was given, but Check 0.15 or later was not found])])])])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
])
