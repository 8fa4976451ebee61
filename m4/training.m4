# What the training controller and the built-in model need beyond the agent.
AC_DEFUN([DETTRAIN_TRAINING], [
PKG_CHECK_MODULES([OPENBLAS], [openblas])
PKG_CHECK_MODULES([ZLIB], [zlib])
AC_CONFIG_FILES([dettrain-train.pc:src/train/dettrain-train.pc.in])
])
