/* A command given as a string, with placeholders (template.h) that stay literal text. */
#ifndef CONFIG_SHELL_H
#define CONFIG_SHELL_H

#include "util/error.h"

#include <jansson.h>

/* The new argv that sh would start, if all that sh would do is to split words and remove quotes;
 * else NULL. */
json_t *shell_split(const char *command, const json_t *values);

/* A new script for sh -c, in which each placeholder refers to a variable that is added to `env`.
 * No value is ever part of the script. It fails, whatever the values, on what sh would misread,
 * such as a placeholder where it expands nothing; the message then lacks its subject. */
json_t *shell_script(const char *command, const json_t *values, json_t *env, struct error *err);

#endif
