# What the training controller and the built-in model need beyond the agent.
AC_DEFUN([DETTRAIN_TRAINING], [
PKG_CHECK_MODULES([OPENBLAS], [openblas])
PKG_CHECK_MODULES([ZLIB], [zlib])
DETTRAIN_CUDA
AC_CONFIG_FILES([dettrain-train.pc:src/train/dettrain-train.pc.in])
])

# CUDA and NCCL go into two modules, which only a worker with a GPU loads.
AC_DEFUN([DETTRAIN_CUDA], [
AC_ARG_WITH([cuda], AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
    [train on GPUs, with the CUDA toolkit in DIR (default: if it is found)]), [], [with_cuda=check])
AC_ARG_WITH([nccl], AS_HELP_STRING([--with-nccl=DIR], [where NCCL is, if not with CUDA]))
AC_ARG_VAR([NVCC], [CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [CUDA compiler flags (default: -O2 -arch=all-major)])
: "${NVCCFLAGS=-O2 -arch=all-major}"

have_cuda=no
AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|check], [AC_PATH_PROG([NVCC], [nvcc], [],
        [${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])
AS_IF([test -n "$NVCC"], [
    cuda_dirs=$(dirname "$(dirname "$NVCC")")/lib64
    AS_CASE([$with_nccl], [""|yes|no], [], [
        CUDA_CPPFLAGS="-I$with_nccl/include"
        cuda_dirs="$with_nccl/lib $cuda_dirs"])
    for dir in $cuda_dirs; do
        test -d "$dir" && CUDA_LDFLAGS="$CUDA_LDFLAGS -L$dir -Xlinker -rpath=$dir"
    done
    AC_MSG_CHECKING([for CUDA 12 or later with cuBLASLt and NCCL 2.14 or later])
    cat >conftest.cu <<END
#include <cublasLt.h>
#include <nccl.h>
static_assert(CUDART_VERSION >= 12000, "CUDA is too old");
int main() { return cublasLtGetVersion() + ncclCommFinalize(0); }
END
    AS_IF([$NVCC $CUDA_CPPFLAGS conftest.cu -o conftest $CUDA_LDFLAGS -lcublasLt -lnccl \
        >&AS_MESSAGE_LOG_FD 2>&1], [have_cuda=yes])
    rm -f conftest conftest.cu
    AC_MSG_RESULT([$have_cuda])])

AS_CASE([$have_cuda:$with_cuda],
    [no:check|no:no], [AC_MSG_NOTICE([no CUDA with NCCL: leaving out GPU training for models in C])],
    [no:*], [AC_MSG_ERROR([cannot build with CUDA, cuBLASLt and NCCL: see config.log])])
CUDA_WARNING_FLAGS="-Xcompiler -Wall"
AS_IF([test "x$enable_werror" = xyes], [CUDA_WARNING_FLAGS="$CUDA_WARNING_FLAGS -Werror all-warnings"])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_LDFLAGS])
AC_SUBST([CUDA_WARNING_FLAGS])
AM_CONDITIONAL([HAVE_CUDA], [test "$have_cuda" = yes])
])
