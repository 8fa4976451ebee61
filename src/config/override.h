/* --set KEY=VALUE. */
#ifndef CONFIG_OVERRIDE_H
#define CONFIG_OVERRIDE_H

#include "util/error.h"

#include <jansson.h>

/* Applies one to `root`, a node that is a map. Whether the key and value are valid is found later,
 * with the rest of the config. */
int override_apply(json_t *root, const char *setting, struct error *err);

#endif
