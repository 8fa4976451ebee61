bin_PROGRAMS += bin/dettrain-mlp
bin_dettrain_mlp_SOURCES = \
	src/mlp/adam.h \
	src/mlp/array.c src/mlp/array.h \
	src/mlp/cpu.c \
	src/mlp/data.c src/mlp/data.h \
	src/mlp/main.c \
	src/mlp/mlp.h \
	src/mlp/product.c src/mlp/product.h \
	src/mlp/random.h
bin_dettrain_mlp_CPPFLAGS = $(PUBLIC_CPPFLAGS) $(OPENBLAS_CFLAGS) $(ZLIB_CFLAGS)
bin_dettrain_mlp_CFLAGS = $(AM_CFLAGS) -ftree-vectorize -fvect-cost-model=dynamic -fno-math-errno \
	-fno-trapping-math
bin_dettrain_mlp_LDADD = src/train/libtrain.la src/client/libclient.la $(OPENBLAS_LIBS) $(ZLIB_LIBS)
# Its CUDA module calls the libraries that are linked into it.
bin_dettrain_mlp_LDFLAGS = $(AM_LDFLAGS) $(MODULE_LDFLAGS) -export-dynamic

EXTRA_DIST += src/mlp/cuda.cu src/mlp/kernels.cuh
if HAVE_CUDA
module_DATA += libexec/dettrain/mlp-cuda.so
libexec/dettrain/mlp-cuda.so: src/mlp/cuda.cu src/mlp/kernels.cuh src/mlp/adam.h src/mlp/data.h \
		src/mlp/mlp.h $(module_prerequisites)
	$(build_cuda_module) $(top_srcdir)/src/mlp/cuda.cu -lcublasLt
endif

dist_man_MANS += man/dettrain-mlp.1

UNIT_TESTS += tests/unit/mlp_data tests/unit/mlp_product
tests_unit_mlp_data_SOURCES = tests/unit/mlp_data.c src/mlp/array.c src/mlp/data.c
tests_unit_mlp_data_CFLAGS = $(AM_CFLAGS) $(ZLIB_CFLAGS)
tests_unit_mlp_data_LDADD = $(UNIT_LIBS) src/client/libclient.la $(ZLIB_LIBS)
tests_unit_mlp_product_SOURCES = tests/unit/mlp_product.c src/mlp/product.c
tests_unit_mlp_product_CFLAGS = $(AM_CFLAGS) $(OPENBLAS_CFLAGS)
tests_unit_mlp_product_LDADD = $(UNIT_LIBS) src/util/libutil.la $(OPENBLAS_LIBS)
