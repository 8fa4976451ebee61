noinst_LTLIBRARIES += src/config/libconfig.la
src_config_libconfig_la_SOURCES = \
	src/config/axes.c src/config/axes.h \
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
	src/config/policies.c src/config/policies.h \
	src/config/program.c src/config/program.h \
	src/config/scalar.c src/config/scalar.h \
	src/config/search.c src/config/search.h \
	src/config/shell.h \
	src/config/shell_script.c \
	src/config/shell_split.c \
	src/config/space.c src/config/space.h \
	src/config/storage.c src/config/storage.h \
	src/config/template.c src/config/template.h \
	src/config/variables.c src/config/variables.h \
	src/config/words.c src/config/words.h
src_config_libconfig_la_LIBADD = $(YAML_LIBS) $(PCRE2_LIBS) $(JANSSON_LIBS) -lm

dist_man_MANS += man/dettrain.yaml.5

CONFIG_TEST_SOURCES = tests/unit/config_support.c tests/unit/config_support.h
CONFIG_TEST_LIBS = src/config/libconfig.la src/util/libutil.la $(UNIT_LIBS)

UNIT_TESTS += tests/unit/config_command
tests_unit_config_command_SOURCES = tests/unit/config_command.c $(CONFIG_TEST_SOURCES)
tests_unit_config_command_LDADD = $(CONFIG_TEST_LIBS)

UNIT_TESTS += tests/unit/config_keys
tests_unit_config_keys_SOURCES = tests/unit/config_keys.c $(CONFIG_TEST_SOURCES)
tests_unit_config_keys_LDADD = $(CONFIG_TEST_LIBS)

UNIT_TESTS += tests/unit/config_manual
tests_unit_config_manual_SOURCES = tests/unit/config_manual.c $(CONFIG_TEST_SOURCES)
tests_unit_config_manual_LDADD = $(CONFIG_TEST_LIBS)

UNIT_TESTS += tests/unit/config_space
tests_unit_config_space_SOURCES = tests/unit/config_space.c $(CONFIG_TEST_SOURCES)
tests_unit_config_space_LDADD = $(CONFIG_TEST_LIBS)

UNIT_TESTS += tests/unit/config_yaml
tests_unit_config_yaml_SOURCES = tests/unit/config_yaml.c $(CONFIG_TEST_SOURCES)
tests_unit_config_yaml_LDADD = $(CONFIG_TEST_LIBS)

UNIT_TESTS += tests/unit/search
tests_unit_search_SOURCES = tests/unit/search.c
tests_unit_search_LDADD = $(CONFIG_TEST_LIBS)
