bin_PROGRAMS += bin/dettrain-mlp
bin_dettrain_mlp_SOURCES = \
	src/mlp/adam.h \
	src/mlp/array.c src/mlp/array.h \
	src/mlp/cpu.c \
	src/mlp/data.c src/mlp/data.h \
	src/mlp/main.c \
	src/mlp/mlp.h \
	src/mlp/random.h
bin_dettrain_mlp_CPPFLAGS = $(PUBLIC_CPPFLAGS) $(OPENBLAS_CFLAGS) $(ZLIB_CFLAGS)
bin_dettrain_mlp_CFLAGS = $(AM_CFLAGS) -ftree-vectorize -fvect-cost-model=dynamic -fno-math-errno \
	-fno-trapping-math
bin_dettrain_mlp_LDADD = src/train/libtrain.la src/client/libclient.la $(OPENBLAS_LIBS) $(ZLIB_LIBS)
# Its CUDA module calls the libraries that are linked into it.
bin_dettrain_mlp_LDFLAGS = $(AM_LDFLAGS) $(MODULE_LDFLAGS) -export-dynamic
