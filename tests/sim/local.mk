check_PROGRAMS += tests/sim/sim
tests_sim_sim_SOURCES = \
	src/agent/exchange.c \
	tests/sim/agent.c tests/sim/agent.h \
	tests/sim/disk.c tests/sim/disk.h \
	tests/sim/engine.c tests/sim/engine.h \
	tests/sim/faults.c tests/sim/faults.h \
	tests/sim/group.c tests/sim/group.h \
	tests/sim/history.c tests/sim/history.h \
	tests/sim/lane.c \
	tests/sim/leader.c tests/sim/leader.h \
	tests/sim/main.c \
	tests/sim/members.c \
	tests/sim/net.c tests/sim/net.h \
	tests/sim/promises.c tests/sim/promises.h \
	tests/sim/scenario.c tests/sim/scenario.h \
	tests/sim/scribe.c \
	tests/sim/shelf.c \
	tests/sim/takeover.c \
	tests/sim/uplink.c \
	tests/sim/workers.c \
	tests/sim/world.c tests/sim/world.h
# Flags of its own keep its exchange.o apart from the agent's.
tests_sim_sim_CPPFLAGS = $(AM_CPPFLAGS)
tests_sim_sim_LDADD = src/control/libcontrol.la src/store/libstore.la src/config/libconfig.la \
	src/format/libformat.la src/util/libutil.la

TESTS += tests/sim/sim tests/sim/lies
EXTRA_DIST += tests/sim/README tests/sim/lies
