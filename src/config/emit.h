/* Values to YAML for people to read. */
#ifndef CONFIG_EMIT_H
#define CONFIG_EMIT_H

#include "util/error.h"

#include <jansson.h>
#include <stdio.h>

/* Writes one document, which readers of YAML 1.1 and 1.2 alike read back as `value`. */
int emit_yaml(FILE *out, const json_t *value, struct error *err);

#endif
