src_agent_libagent_la_SOURCES += \
	src/agent/keeper.c src/agent/keeper.h \
	src/agent/warm.c src/agent/warm.h

pkglibexec_PROGRAMS += libexec/dettrain/keeper
libexec_dettrain_keeper_SOURCES = src/agent/keeper_main.c
libexec_dettrain_keeper_LDADD = src/format/libformat.la src/util/libutil.la
