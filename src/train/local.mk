# Where dlopen looks for the CUDA modules, first beside the program and then where they belong.
MODULE_LDFLAGS = -Wl,-rpath,'$$ORIGIN/../libexec/dettrain' -Wl,-rpath,$(pkglibexecdir)

noinst_LTLIBRARIES += src/train/libtrain.la
src_train_libtrain_la_SOURCES = \
	src/train/backend.h \
	src/train/checkpoint.c \
	src/train/cpu.c \
	src/train/layout.c \
	src/train/metrics.c \
	src/train/patience.h \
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

moduledir = $(pkglibexecdir)
module_DATA =
CLEANFILES += $(module_DATA)
build_cuda_module = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(NVCC) -std=c++17 -shared -o $@ \
	-Xcompiler -fPIC,-fvisibility=hidden $(CUDA_WARNING_FLAGS) $(NVCCFLAGS) $(PUBLIC_CPPFLAGS) \
	$(CUDA_CPPFLAGS) $(CUDA_LDFLAGS)
module_prerequisites = src/include/dettrain.h src/include/dettrain/train.h

EXTRA_DIST += src/train/cuda.cu
if HAVE_CUDA
module_DATA += libexec/dettrain/train-cuda.so
libexec/dettrain/train-cuda.so: src/train/cuda.cu src/train/backend.h src/train/patience.h \
		src/util/clock.c src/util/clock.h $(module_prerequisites)
	$(build_cuda_module) -I$(top_srcdir)/src $(top_srcdir)/src/train/cuda.cu \
		$(top_srcdir)/src/util/clock.c -lnccl
endif

dist_man_MANS += man/libdettrain-train.3

UNIT_TESTS += tests/unit/client_sequencer tests/unit/client_shard tests/unit/train_model
tests_unit_client_sequencer_SOURCES = tests/unit/client_sequencer.c
tests_unit_client_sequencer_LDADD = $(UNIT_LIBS) src/client/libclient.la
tests_unit_client_shard_SOURCES = tests/unit/client_shard.c
tests_unit_client_shard_LDADD = $(UNIT_LIBS) src/client/libclient.la
tests_unit_train_model_SOURCES = tests/unit/train_model.c
tests_unit_train_model_LDADD = $(UNIT_LIBS) src/train/libtrain.la src/client/libclient.la
