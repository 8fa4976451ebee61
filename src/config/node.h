/* A value together with where it was written. A node is itself a jansson value, so that aliases
 * can share it; release it with json_decref. The readers accept NULL. */
#ifndef CONFIG_NODE_H
#define CONFIG_NODE_H

#include <jansson.h>

/* Steals `value`, which is a scalar or an empty container. `source` is a string that names a file,
 * or with `line` 0, an option. `typed` is the spelling of a scalar that YAML does not read as
 * text, else NULL. */
json_t *node_create(json_t *value, json_t *source, size_t line, const char *typed);

/* A new node for the same content, as if written at `line`. */
json_t *node_moved(const json_t *node, size_t line);

/* A new node whose own members can be changed without changing those of `node`. */
json_t *node_copy(const json_t *node);

/* Both steal `child`. */
void node_put(json_t *map, const char *key, json_t *child);
void node_append(json_t *list, json_t *child);

json_t *node_value(const json_t *node);
const char *node_source(const json_t *node);
size_t node_line(const json_t *node);
const char *node_typed(const json_t *node);

/* An object or array of nodes, shaped like the value. */
json_t *node_children(const json_t *node);

#endif
