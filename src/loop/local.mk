noinst_LTLIBRARIES += src/loop/libloop.la
src_loop_libloop_la_SOURCES = \
	src/loop/channel.c src/loop/channel.h \
	src/loop/child.c src/loop/child.h \
	src/loop/lane.c src/loop/lane.h \
	src/loop/loop.c src/loop/loop.h
src_loop_libloop_la_LIBADD = $(EVENT_LIBS)

UNIT_TESTS += tests/unit/link
tests_unit_link_SOURCES = tests/unit/link.c
tests_unit_link_LDADD = src/cluster/libcluster.la src/loop/libloop.la src/format/libformat.la $(UNIT_LIBS)
