#include "config/node.h"

enum { VALUE, CHILDREN, SOURCE, LINE, TYPED };

json_t *node_create(json_t *value, json_t *source, size_t line, const char *typed)
{
    json_t *children = json_is_object(value) || json_is_array(value) ? json_copy(value) : NULL;
    return json_pack("[o o? O I s?]", value, children, source, (json_int_t)line, typed);
}

json_t *node_moved(const json_t *node, size_t line)
{
    json_t *moved = json_copy((json_t *)node);
    json_array_set_new(moved, LINE, json_integer((json_int_t)line));
    return moved;
}

json_t *node_copy(const json_t *node)
{
    json_t *copy = json_copy((json_t *)node);
    json_array_set_new(copy, VALUE, json_copy(node_value(node)));
    json_array_set_new(copy, CHILDREN, json_copy(node_children(node)));
    return copy;
}

void node_put(json_t *map, const char *key, json_t *child)
{
    json_object_set(node_value(map), key, node_value(child));
    json_object_set_new(node_children(map), key, child);
}

void node_append(json_t *list, json_t *child)
{
    json_array_append(node_value(list), node_value(child));
    json_array_append_new(node_children(list), child);
}

json_t *node_value(const json_t *node)
{
    return json_array_get(node, VALUE);
}

const char *node_source(const json_t *node)
{
    return json_string_value(json_array_get(node, SOURCE));
}

size_t node_line(const json_t *node)
{
    return (size_t)json_integer_value(json_array_get(node, LINE));
}

const char *node_typed(const json_t *node)
{
    return json_string_value(json_array_get(node, TYPED));
}

json_t *node_children(const json_t *node)
{
    return json_array_get(node, CHILDREN);
}
