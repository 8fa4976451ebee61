/* Hyperparameter spaces. */
#ifndef CONFIG_SPACE_H
#define CONFIG_SPACE_H

#include "config/field.h"
#include "util/twister.h"

#include <jansson.h>

/* Draws plain values, nested as the space is, in sorted name order at every level. */
json_t *space_sample(const json_t *space, struct twister *random);

/* Checks a space as it was written, and returns it in the form that the others here take: every
 * member is a group, or a map with a `type`. */
json_t *space_resolve(const struct field *field, struct error *err);

/* Whether a member of a space is a group, rather than one hyperparameter. */
bool space_is_group(const json_t *member);

/* Plain values with the names that every trial has, and no others. */
json_t *space_outline(const json_t *space);

/* The members of a group, ending with NULL. The caller frees the list. */
const char **space_sorted_names(const json_t *space);

#endif
