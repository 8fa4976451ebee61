/* YAML text to nodes (node.h). Messages give the line but quote no value, which may be secret. */
#ifndef CONFIG_PARSE_H
#define CONFIG_PARSE_H

#include "util/error.h"

#include <jansson.h>

/* All but the first count an alias as a copy of what it stands for. */
enum {
    PARSE_FILE_BYTES_MAX = 4 << 20,
    PARSE_DEPTH_MAX = 64,
    PARSE_VALUES_MAX = 500000,
    PARSE_TEXT_BYTES_MAX = 16 << 20,
};

/* The file's one document; null if it is empty. */
json_t *parse_file(const char *path, struct error *err);

/* A value from the command line; `source` names its option. */
json_t *parse_option(const char *text, json_t *source, struct error *err);

#endif
