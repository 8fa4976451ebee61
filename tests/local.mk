if HAVE_CHECK
check_LTLIBRARIES = tests/unit/libmain.la
tests_unit_libmain_la_SOURCES = tests/unit/main.c tests/unit/suite.h
check_PROGRAMS += $(UNIT_TESTS)
TESTS += $(UNIT_TESTS)
endif
