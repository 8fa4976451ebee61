AC_PREREQ([2.69])
AC_INIT([dettrain], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_SRCDIR([src/include/dettrain.h])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

AC_ARG_ENABLE([werror], AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors]))
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla"
AS_IF([test "x$enable_werror" = xyes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

PKG_CHECK_MODULES([JANSSON], [jansson >= 2.14])
PKG_CHECK_MODULES([YAML], [yaml-0.1])
PKG_CHECK_MODULES([PCRE2], [libpcre2-8 >= 10.34])
PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([TLS], [libevent_openssl openssl >= 1.1.1])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0])
PKG_CHECK_MODULES([PMIX], [pmix >= 4.0])
PKG_CHECK_MODULES([MPI], [ompi-c])
AC_CHECK_HEADER([utlist.h], [], [AC_MSG_ERROR([uthash's headers are missing])])

PKG_CHECK_MODULES([LIBDW], [libdw], [AC_DEFINE([HAVE_LIBDW], [1], [Define if libdw is there.])],
    [AC_MSG_NOTICE([libdw is missing: leaving native stacks out of stack dumps])])
PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
AS_IF([test "$have_check" = no], [AC_MSG_NOTICE([Check is missing: leaving out the unit tests])])

AC_ARG_VAR([PYTEST], [pytest, for the end-to-end tests])
AC_ARG_VAR([PYTEST_FLAGS], [arguments for pytest])
AC_PATH_PROG([PYTEST], [pytest])

DETTRAIN_TRAINING

AC_CONFIG_FILES([Makefile dettrain.pc:src/client/dettrain.pc.in])
AC_OUTPUT
