noinst_LTLIBRARIES += src/compat/libcompat.la
src_compat_libcompat_la_SOURCES =
