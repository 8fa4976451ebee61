noinst_LTLIBRARIES += src/store/libstore.la
src_store_libstore_la_SOURCES = \
	src/store/checkpoint.c src/store/checkpoint.h \
	src/store/journal.c src/store/journal.h \
	src/store/metrics.c src/store/metrics.h \
	src/store/own.c src/store/own.h \
	src/store/rundir.c src/store/rundir.h \
	src/store/segments.c src/store/segments.h \
	src/store/stream.c src/store/stream.h
src_store_libstore_la_LIBADD = $(XXHASH_LIBS)

UNIT_TESTS += tests/unit/journal
tests_unit_journal_SOURCES = tests/unit/journal.c
tests_unit_journal_LDADD = src/store/libstore.la $(UNIT_LIBS)

dist_man_MANS += man/dettrain-run.5
