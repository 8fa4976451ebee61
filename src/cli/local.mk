bin_PROGRAMS += bin/dettrain
bin_dettrain_SOURCES = \
	src/cli/check.c \
	src/cli/checkpoints.c \
	src/cli/commands.h \
	src/cli/join.c \
	src/cli/logs.c \
	src/cli/main.c \
	src/cli/metrics.c \
	src/cli/options.c src/cli/options.h \
	src/cli/reading.c src/cli/reading.h \
	src/cli/run.c \
	src/cli/status.c \
	src/cli/stop.c
bin_dettrain_LDADD = \
	src/compat/libcompat.la \
	src/agent/libagent.la src/cluster/libcluster.la src/store/libstore.la \
	src/control/libcontrol.la src/config/libconfig.la src/loop/libloop.la \
	src/format/libformat.la src/util/libutil.la

dist_man_MANS += man/dettrain.1
