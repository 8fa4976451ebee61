/* What has changed between two starts of one run. */
#include "config/experiment.h"

#include "config/keys.h"
#include "config/search.h"
#include "config/space.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

enum { NAMED_BYTES_MAX = 1000 };

static void refuse(struct experiment_changes *changes, const char *path)
{
    const char *named = changes->refused ? changes->refused : "";
    size_t length = strlen(named);
    if (length < NAMED_BYTES_MAX)
        xappend(&changes->refused, "%s%s", length ? ", " : "", path);
    else if (strcmp(named + length - strlen("..."), "...") != 0)
        xappend(&changes->refused, ", ...");
}

/* Names the differences as closely as the user would: by the member of a map, but not by the
 * parts of one hyperparameter. Either value may be NULL. */
static void refuse_differences(struct experiment_changes *changes, const char *path,
                               const json_t *before, const json_t *now)
{
    if (json_equal(before, now))
        return;
    if (!json_is_object(before) || !json_is_object(now) || !space_is_group(before) ||
        !space_is_group(now)) {
        refuse(changes, path);
        return;
    }
    json_auto_t *members = json_copy((json_t *)now);
    json_object_update_missing(members, (json_t *)before);
    const char *name;
    json_t *unused;
    json_object_foreach(members, name, unused) {
        AUTO_FREE char *inner = xformat("%s.%s", path, name);
        refuse_differences(changes, inner, json_object_get(before, name),
                           json_object_get(now, name));
    }
}

static void compare_lengths(struct experiment_changes *changes, const char *path,
                            const json_t *before, const json_t *now)
{
    if (json_equal(before, now))
        return;
    const char *unit = json_object_iter_key(json_object_iter((json_t *)now));
    bool comparable = unit && json_at(before, unit);
    bool longer = comparable && json_int64_at(now, unit) > json_int64_at(before, unit);
    /* Where it was left to the program, setting it is the only way to ask for more. */
    if (!longer && json_is_object(before))
        refuse(changes, path);
    /* Only the trial can tell whether a length in another unit leaves it anything to do. */
    changes->extended |= longer || !comparable;
}

/* The config of an older release lacks newer keys, which then had their defaults. */
static json_t *value_or_default(const json_t *config, const struct key *key)
{
    json_t *value = json_at(config, key->path);
    return value ? json_incref(value) : key_default(key);
}

struct experiment_changes experiment_compare(const struct experiment *experiment,
                                             const json_t *earlier)
{
    struct experiment_changes changes = {0};
    json_auto_t *config = experiment_public_config(experiment);
    for (const struct key *key = config_keys; key->path; key++) {
        json_auto_t *before = value_or_default(earlier, key);
        json_auto_t *now = value_or_default(config, key);
        if (key->change == KEY_FREE || (key->change == KEY_MAY_BE_LEFT && json_is_null(now)))
            continue;
        if (key->change == KEY_MAY_GROW && json_is_integer(before) &&
            json_integer_value(now) > json_integer_value(before))
            continue;
        /* A halving's rungs follow from the length. */
        if (key->change == KEY_MAY_GROW && !json_is_integer(before) && !json_is_integer(now) &&
            !search_plan(config).bracket_count)
            compare_lengths(&changes, key->path, before, now);
        else
            refuse_differences(&changes, key->path, before, now);
    }
    return changes;
}
