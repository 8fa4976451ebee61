noinst_LTLIBRARIES += src/agent/libagent.la
src_agent_libagent_la_SOURCES = \
	src/agent/agent.c src/agent/agent.h \
	src/agent/console.c src/agent/console.h \
	src/agent/diagnosis.c src/agent/diagnosis.h \
	src/agent/errand.c src/agent/errand.h \
	src/agent/exchange.c src/agent/exchange.h \
	src/agent/group.c src/agent/group.h \
	src/agent/group_mpi.c \
	src/agent/internal.h \
	src/agent/job.c src/agent/job.h \
	src/agent/leader.c src/agent/leader.h \
	src/agent/liveness.c src/agent/liveness.h \
	src/agent/members.c src/agent/members.h \
	src/agent/opening.c src/agent/opening.h \
	src/agent/output.c src/agent/output.h \
	src/agent/parties.c \
	src/agent/patterns.c src/agent/patterns.h \
	src/agent/proctree.c src/agent/proctree.h \
	src/agent/progress.c src/agent/progress.h \
	src/agent/provenance.c \
	src/agent/recorder.c src/agent/recorder.h \
	src/agent/remote.c src/agent/remote.h \
	src/agent/resume.c \
	src/agent/scribe.c src/agent/scribe.h \
	src/agent/setup.c \
	src/agent/signals.c \
	src/agent/source.c src/agent/source.h \
	src/agent/stacks.c \
	src/agent/takeover.c \
	src/agent/trial_dir.c \
	src/agent/uplink.c \
	src/agent/vigil.c \
	src/agent/worker.c \
	src/agent/worker_env.c

pkglibexec_PROGRAMS += libexec/dettrain/pmix-server

libexec_dettrain_pmix_server_SOURCES = \
	src/agent/pmi_server.c src/agent/pmi_server.h src/agent/pmix_main.c
libexec_dettrain_pmix_server_CPPFLAGS = $(AM_CPPFLAGS) $(PMIX_CFLAGS:-I%=-isystem %)
libexec_dettrain_pmix_server_LDADD = src/format/libformat.la src/util/libutil.la $(PMIX_LIBS)

pkglibexec_PROGRAMS += libexec/dettrain/stacks
libexec_dettrain_stacks_SOURCES = src/agent/stacks_main.c src/agent/proctree.c
libexec_dettrain_stacks_CPPFLAGS = $(AM_CPPFLAGS) $(LIBDW_CFLAGS)
libexec_dettrain_stacks_LDADD = src/util/libutil.la $(LIBDW_LIBS)
dist_man_MANS += man/dettrain-faults.7
