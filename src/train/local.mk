# Where dlopen looks for the CUDA modules, first beside the program and then where they belong.
MODULE_LDFLAGS = -Wl,-rpath,'$$ORIGIN/../libexec/dettrain' -Wl,-rpath,$(pkglibexecdir)

noinst_LTLIBRARIES += src/train/libtrain.la
src_train_libtrain_la_SOURCES = \
	src/train/backend.h \
	src/train/checkpoint.c \
	src/train/cpu.c \
	src/train/layout.c \
	src/train/metrics.c \
	src/train/setup.c \
	src/train/step.c \
	src/train/train.c \
	src/train/trainer.h
src_train_libtrain_la_CFLAGS = $(AM_CFLAGS) $(MPI_CFLAGS) -ftree-vectorize -fvect-cost-model=dynamic
src_train_libtrain_la_LIBADD = $(MPI_LIBS) -ldl

lib_LTLIBRARIES += libdettrain-train.la
libdettrain_train_la_SOURCES =
libdettrain_train_la_LIBADD = src/train/libtrain.la src/util/libutil.la libdettrain.la
libdettrain_train_la_LDFLAGS = $(AM_LDFLAGS) $(MODULE_LDFLAGS) -version-info 0:0:0 \
	-export-symbols-regex '^dettrain_'

pkginclude_HEADERS += src/include/dettrain/train.h
pkgconfig_DATA += dettrain-train.pc
