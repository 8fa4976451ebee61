noinst_LTLIBRARIES += src/control/libcontrol.la
src_control_libcontrol_la_SOURCES = \
	src/control/agents.c \
	src/control/attempt.c \
	src/control/controller.c src/control/controller.h \
	src/control/halving.c \
	src/control/hangs.c \
	src/control/internal.h \
	src/control/outbox.c src/control/outbox.h \
	src/control/packing.c \
	src/control/pbt.c \
	src/control/placement.c \
	src/control/points.c \
	src/control/ranking.c \
	src/control/restart.c \
	src/control/retention.c \
	src/control/saves.c \
	src/control/search.c src/control/searcher.h \
	src/control/state.c src/control/state.h \
	src/control/succession.c src/control/succession.h \
	src/control/tpe.c \
	src/control/uploads.c \
	src/control/verdict.c
src_control_libcontrol_la_LIBADD = $(XXHASH_LIBS)

UNIT_TESTS += tests/unit/controller
tests_unit_controller_SOURCES = tests/unit/controller.c
tests_unit_controller_LDADD = src/control/libcontrol.la src/config/libconfig.la $(UNIT_LIBS)

dist_man_MANS += man/dettrain-search.7
