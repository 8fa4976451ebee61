src_agent_libagent_la_SOURCES += \
	src/agent/keeper.c src/agent/keeper.h \
	src/agent/offspring.c src/agent/offspring.h \
	src/agent/paused.c src/agent/paused.h \
	src/agent/strays.c src/agent/strays.h \
	src/agent/warm.c src/agent/warm.h

pkglibexec_PROGRAMS += libexec/dettrain/keeper
libexec_dettrain_keeper_SOURCES = src/agent/keeper_main.c src/agent/offspring.c
# Flags of its own give it objects of its own: libtool builds the library's.
libexec_dettrain_keeper_CPPFLAGS = $(AM_CPPFLAGS)
libexec_dettrain_keeper_LDADD = src/format/libformat.la src/util/libutil.la

dist_man_MANS += man/dettrain-warm.7
