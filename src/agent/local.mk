noinst_LTLIBRARIES += src/agent/libagent.la
src_agent_libagent_la_SOURCES = \
	src/agent/agent.c src/agent/agent.h \
	src/agent/console.c src/agent/console.h \
	src/agent/exchange.c src/agent/exchange.h \
	src/agent/group.c src/agent/group.h \
	src/agent/group_mpi.c \
	src/agent/internal.h \
	src/agent/leader.c src/agent/leader.h \
	src/agent/liveness.c src/agent/liveness.h \
	src/agent/members.c \
	src/agent/opening.c src/agent/opening.h \
	src/agent/output.c src/agent/output.h \
	src/agent/progress.c src/agent/progress.h \
	src/agent/recorder.c src/agent/recorder.h \
	src/agent/scribe.c src/agent/scribe.h \
	src/agent/worker.c \
	src/agent/worker_env.c

pkglibexec_PROGRAMS += libexec/dettrain/pmix-server

libexec_dettrain_pmix_server_SOURCES = src/agent/pmix_main.c
libexec_dettrain_pmix_server_CPPFLAGS = $(AM_CPPFLAGS) $(PMIX_CFLAGS:-I%=-isystem %)
libexec_dettrain_pmix_server_LDADD = src/format/libformat.la src/util/libutil.la $(PMIX_LIBS)
