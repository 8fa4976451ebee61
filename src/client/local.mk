noinst_LTLIBRARIES += src/client/libclient.la
src_client_libclient_la_SOURCES = \
	src/client/buffers.c \
	src/client/client.h \
	src/client/connection.c \
	src/client/directory.c \
	src/client/gpu.c \
	src/client/gpu.h \
	src/client/messages.c \
	src/client/report.c \
	src/client/restore.c \
	src/client/room.c \
	src/client/save.c \
	src/client/sequencer.c \
	src/client/shard.c \
	src/client/shares.c \
	src/client/source.c \
	src/client/source.h \
	src/client/stop.c \
	src/client/values.c
src_client_libclient_la_LIBADD = src/format/libformat.la src/util/libutil.la -ldl

lib_LTLIBRARIES += libdettrain.la
libdettrain_la_SOURCES =
libdettrain_la_LIBADD = src/client/libclient.la
libdettrain_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0 -export-symbols-regex '^dettrain_'

include_HEADERS += src/include/dettrain.h
pkginclude_HEADERS += src/include/dettrain/sequencer.h src/include/dettrain/shard.h
pkgconfig_DATA += dettrain.pc
dist_man_MANS += man/libdettrain.3 man/dettrain-python.3

# For pip.
EXTRA_DIST += MANIFEST.in setup.py src/client/exports.map
