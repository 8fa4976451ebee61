noinst_LTLIBRARIES += src/config/libconfig.la
src_config_libconfig_la_SOURCES = \
	src/config/buffer.c src/config/buffer.h \
	src/config/command.c src/config/command.h \
	src/config/compare.c \
	src/config/emit.c src/config/emit.h \
	src/config/experiment.c src/config/experiment.h \
	src/config/field.c src/config/field.h \
	src/config/keys.c src/config/keys.h \
	src/config/kinds.c src/config/kinds.h \
	src/config/node.c src/config/node.h \
	src/config/override.c src/config/override.h \
	src/config/parse.c src/config/parse.h \
	src/config/scalar.c src/config/scalar.h \
	src/config/shell.h \
	src/config/shell_script.c \
	src/config/shell_split.c \
	src/config/space.c src/config/space.h \
	src/config/template.c src/config/template.h \
	src/config/variables.c src/config/variables.h \
	src/config/words.c src/config/words.h
src_config_libconfig_la_LIBADD = $(YAML_LIBS) $(JANSSON_LIBS) -lm
