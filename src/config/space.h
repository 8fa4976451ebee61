/* Hyperparameter spaces. */
#ifndef CONFIG_SPACE_H
#define CONFIG_SPACE_H

#include "util/twister.h"

#include <jansson.h>

/* Draws plain values, nested as the space is, in sorted name order at every level. */
json_t *space_sample(const json_t *space, struct twister *random);

#endif
