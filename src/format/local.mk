noinst_LTLIBRARIES += src/format/libformat.la
src_format_libformat_la_SOURCES = \
	src/format/frame.c src/format/frame.h \
	src/format/safetensors.c src/format/safetensors.h \
	src/format/worker.c src/format/worker.h
src_format_libformat_la_LIBADD = $(JANSSON_LIBS)

UNIT_TESTS += tests/unit/format
tests_unit_format_SOURCES = tests/unit/format.c
tests_unit_format_LDADD = src/format/libformat.la $(UNIT_LIBS)
