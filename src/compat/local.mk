noinst_LTLIBRARIES += src/compat/libcompat.la
src_compat_libcompat_la_SOURCES = \
	src/cli/launch.c src/cli/launch.h \
	src/compat/flags.c src/compat/flags.h \
	src/compat/logs.c src/compat/logs.h \
	src/compat/peers.c src/compat/peers.h \
	src/compat/seat.c src/compat/seat.h \
	src/compat/settings.c src/compat/settings.h \
	src/compat/torchrun.c src/compat/torchrun.h \
	src/compat/values.c src/compat/values.h

dist_man_MANS += man/dettrain-launch.1
