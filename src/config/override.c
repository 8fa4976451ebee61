#include "config/override.h"

#include "config/kinds.h"
#include "config/node.h"
#include "config/parse.h"
#include "config/scalar.h"
#include "config/variables.h"
#include "config/words.h"
#include "util/alloc.h"

#include <string.h>

struct override {
    char *path;
    const char *text;
    bool adds;      /* +KEY: the name is new on purpose */
    json_t *source; /* "--set KEY", without the value, which may be secret */
    struct error *err;
};

static int fail(const struct override *override, const char *problem)
{
    return error_set(override->err, "%s: %s", json_string_value(override->source), problem);
}

/* An unquoted scalar is taken whole: a command line has no comments or anchors to cut it short. */
static json_t *read_value(const struct override *override)
{
    const char *text = override->text;
    if (*text && strchr("[{\"'", *text))
        return parse_option(text, override->source, override->err);
    json_t *value = scalar_resolve(text);
    return node_create(value ? value : json_string(text), override->source, 0, value ? text : NULL);
}

/* No table lists the names under `hyperparameters` or `data`, so a typo would add one unnoticed. */
static int check_new_name(const struct override *override, const json_t *map, const char *name,
                          const char *rest)
{
    json_auto_t *names = json_object();
    const char *sibling;
    json_t *node;
    json_object_foreach(node_children(map), sibling, node) {
        if (node_line(node) > 0)
            json_object_set(names, sibling, json_true());
    }
    const char *nearest = words_nearest(names, name);
    if (!nearest || override->adds)
        return 0;
    AUTO_FREE char *problem =
        xformat("the file has no %s; did you mean %.*s%s? To add it, write --set +%s=...", name,
                (int)(rest - override->path), override->path, nearest, override->path);
    return fail(override, problem);
}

static bool is_length(const struct key *key)
{
    return key && (key->resolve == kind_length || key->resolve == kind_length_or_batches);
}

static bool is_variables(const struct key *key)
{
    return key && key->conceal == variables_conceal;
}

/* A node to change in place of `old`, which an alias may share. A length has only one unit, so it
 * starts afresh. */
static json_t *container_for(const struct override *override, const json_t *old,
                             const struct key *key)
{
    const json_t *value = node_value(old);
    if (!value || json_is_null(value) || is_length(key))
        return node_create(json_object(), override->source, 0, NULL);
    return node_copy(old);
}

static void set_variable(const struct override *override, json_t *variables, const char *name)
{
    bool is_list = json_is_array(node_value(variables));
    json_t *text =
        is_list ? json_sprintf("%s=%s", name, override->text) : json_string(override->text);
    json_t *node = node_create(text, override->source, 0, NULL);
    if (is_list)
        node_append(variables, node);
    else
        node_put(variables, name, node);
}

/* Sets `rest`, the end of the path, in `map`. `within` is the key that `map` belongs to, if any. */
static int set_below(const struct override *override, json_t *map, const char *rest,
                     const struct key *within)
{
    bool is_map = json_is_object(node_value(map));
    if (is_variables(within) && (is_map || json_is_array(node_value(map)))) {
        set_variable(override, map, rest);
        return 0;
    }
    if (!is_map) {
        AUTO_FREE char *problem = xformat("%.*s is not a map; set all of it at once",
                                          (int)(rest - 1 - override->path), override->path);
        return fail(override, problem);
    }

    size_t length = json_object_get(node_value(map), rest) ? strlen(rest) : strcspn(rest, ".");
    AUTO_FREE char *name = xformat("%.*s", (int)length, rest);
    const json_t *old = json_object_get(node_children(map), name);
    if (!old && within && check_new_name(override, map, name, rest) < 0)
        return -1;

    AUTO_FREE char *path = xformat("%.*s", (int)(rest + length - override->path), override->path);
    const struct key *key = key_find(path);
    json_auto_t *child = rest[length] ? container_for(override, old, key) : read_value(override);
    if (!child)
        return -1;
    if (rest[length] && set_below(override, child, rest + length + 1, key ? key : within) < 0)
        return -1;
    node_put(map, name, json_incref(child));
    return 0;
}

static bool is_path(const char *path)
{
    int depth = 0;
    for (size_t length; (length = strcspn(path, ".")) && ++depth <= PARSE_DEPTH_MAX;) {
        if (!path[length])
            return true;
        path += length + 1;
    }
    return false;
}

int override_apply(json_t *root, const char *setting, struct error *err)
{
    bool adds = *setting == '+';
    setting += adds;
    int length = (int)strcspn(setting, "=");
    AUTO_FREE char *path = xformat("%.*s", length, setting);
    json_auto_t *whole = json_string(setting);
    if (!whole)
        return error_set(err, "--set %s: not UTF-8 text", path);
    if (!setting[length] || !is_path(path))
        return error_set(err, "--set %s: needs the form KEY=VALUE, as in max_restarts=3", path);

    json_auto_t *source = json_sprintf("--set %s", path);
    struct override override = {path, setting + length + 1, adds, source, err};
    return set_below(&override, root, path, NULL);
}
