# One make for the whole tree. The build tree mirrors an installation (bin/, libexec/), so the
# programs find each other in both.
ACLOCAL_AMFLAGS = -I m4

PUBLIC_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/src/include
AM_CPPFLAGS = -include config.h $(PUBLIC_CPPFLAGS) -I$(top_srcdir)/src -DPKGLIBEXECDIR='"$(pkglibexecdir)"' \
	$(JANSSON_CFLAGS) $(YAML_CFLAGS) $(EVENT_CFLAGS) $(TLS_CFLAGS) $(XXHASH_CFLAGS) \
	$(HWLOC_CFLAGS) $(PCRE2_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -fstack-protector-strong $(WARNING_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed -Wl,-z,relro

pkgconfigdir = $(libdir)/pkgconfig

bin_PROGRAMS =
pkglibexec_PROGRAMS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
include_HEADERS =
pkginclude_HEADERS =
pkgconfig_DATA =
dist_man_MANS =
check_PROGRAMS =
TESTS =
CLEANFILES =
EXTRA_DIST = src/README

# Check suites: add a program to UNIT_TESTS and give it $(UNIT_LIBS).
UNIT_TESTS =
UNIT_LIBS = tests/unit/libmain.la src/util/libutil.la $(CHECK_LIBS)

include src/util/local.mk
include src/format/local.mk
include src/loop/local.mk
include src/config/local.mk
include src/control/local.mk
include src/store/local.mk
include src/cluster/local.mk
include src/agent/local.mk
include src/agent/saves.mk
include src/agent/warm.mk
include src/compat/local.mk
include src/python/local.mk
include src/cli/local.mk
include src/client/local.mk
include src/train/local.mk
include src/mlp/local.mk
include tests/local.mk
include tests/sim/local.mk
include contrib/local.mk
