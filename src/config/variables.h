/* environment.environment_variables, whose resolved form is a list of NAME=VALUE. */
#ifndef CONFIG_VARIABLES_H
#define CONFIG_VARIABLES_H

#include "config/field.h"

/* Takes that list, or a map from names to values. */
json_t *variables_resolve(const struct field *field, struct error *err);

/* A new list with the same names and none of the values. */
json_t *variables_conceal(const json_t *variables);

/* Sets each in `env`, in order, expanding $A and ${A} from it. */
void variables_apply(const json_t *variables, json_t *env);

#endif
