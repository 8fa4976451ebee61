noinst_LTLIBRARIES += src/cluster/libcluster.la
src_cluster_libcluster_la_SOURCES = \
	src/cluster/address.c src/cluster/address.h \
	src/cluster/advice.c src/cluster/advice.h \
	src/cluster/allocation.c src/cluster/allocation.h \
	src/cluster/cores.c src/cluster/cores.h \
	src/cluster/geometry.c src/cluster/geometry.h \
	src/cluster/launch.c src/cluster/launch.h \
	src/cluster/link.c src/cluster/link.h \
	src/cluster/link_setup.c \
	src/cluster/locality.c src/cluster/locality.h \
	src/cluster/meeting.c src/cluster/meeting.h \
	src/cluster/process.c src/cluster/process.h \
	src/cluster/rendezvous.c src/cluster/rendezvous.h
src_cluster_libcluster_la_LIBADD = $(TLS_LIBS) $(HWLOC_LIBS) $(XXHASH_LIBS)

pkglibexec_PROGRAMS += libexec/dettrain/allgather
libexec_dettrain_allgather_SOURCES = src/cluster/allgather.c
libexec_dettrain_allgather_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libexec_dettrain_allgather_LDADD = src/format/libformat.la src/util/libutil.la $(MPI_LIBS)

UNIT_TESTS += tests/unit/cores
tests_unit_cores_SOURCES = tests/unit/cores.c
tests_unit_cores_LDADD = src/cluster/libcluster.la $(UNIT_LIBS)
