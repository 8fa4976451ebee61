noinst_LTLIBRARIES += src/util/libutil.la
src_util_libutil_la_SOURCES = \
	src/util/alloc.c src/util/alloc.h \
	src/util/clock.c src/util/clock.h \
	src/util/error.c src/util/error.h \
	src/util/file.c src/util/file.h \
	src/util/json.c src/util/json.h \
	src/util/lines.c src/util/lines.h \
	src/util/ranges.c src/util/ranges.h \
	src/util/say.c src/util/say.h \
	src/util/twister.c src/util/twister.h
src_util_libutil_la_LIBADD = $(JANSSON_LIBS) -lm
