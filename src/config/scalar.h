/* Unquoted scalars, read by the core schema of YAML 1.2. */
#ifndef CONFIG_SCALAR_H
#define CONFIG_SCALAR_H

#include <jansson.h>

/* A new null, boolean or number; NULL if `text` is just text. A number that JSON cannot carry
 * (.inf, .nan, or one out of range) comes back as a string, for the caller to refuse. */
json_t *scalar_resolve(const char *text);

#endif
