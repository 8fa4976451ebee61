#include "config/keys.h"

#include "config/kinds.h"
#include "config/policies.h"
#include "config/program.h"
#include "config/search.h"
#include "config/space.h"
#include "config/storage.h"
#include "config/variables.h"
#include "config/words.h"
#include "util/alloc.h"

#include <limits.h>
#include <string.h>

#define LENGTH_MAX 1000000000000000
#define SLOTS_MAX 1000000

static json_t *kind_space(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    return space_resolve(field, err);
}

static json_t *kind_variables(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    return variables_resolve(field, err);
}

const struct key config_keys[] = {
    {"name", kind_name, .change = KEY_FREE},
    {"description", kind_text, .change = KEY_FREE},
    {"labels", kind_names, "[]", .change = KEY_FREE},

    {"command", kind_command, .change = KEY_FIXED},
    {"wrapper", kind_argv, "[]", .change = KEY_FIXED},
    {"roles", kind_roles, .min = 1, .max = SLOTS_MAX, .change = KEY_FIXED},
    {"setup", kind_command, .change = KEY_FREE},
    {"resume", kind_resume, .change = KEY_FREE},
    {"debug", kind_boolean, "false", .change = KEY_FREE},
    {"stop_signal", kind_signal, "\"TERM\"", .change = KEY_FREE},
    {"max_restarts", kind_integer, "5", .max = INT_MAX, .change = KEY_FREE},
    {"environment.environment_variables", kind_variables, "[]", .change = KEY_FREE,
     .conceal = variables_conceal},
    {"metric_patterns", kind_metric_patterns, "{}", .change = KEY_FREE},
    {"metric_rank", kind_integer, "0", .max = SLOTS_MAX, .change = KEY_FREE},
    {"log_policies", kind_log_policies, "[]", .change = KEY_FREE},
    {"warm_start", kind_boolean, "true", .change = KEY_FREE},

    {"data", kind_map, "{}", .change = KEY_FIXED},
    {"hyperparameters", kind_space, "{}", .change = KEY_FIXED},
    {"reproducibility.experiment_seed", kind_integer, .max = UINT32_MAX, .change = KEY_MAY_BE_LEFT},

    {"searcher.name", kind_choice, "\"single\"",
     .choices = "single random grid async_halving adaptive_asha pbt", .change = KEY_FIXED},
    {"searcher.metric", kind_name, "\"validation_loss\"", .change = KEY_FIXED},
    {"searcher.smaller_is_better", kind_boolean, "true", .change = KEY_FIXED},
    {"searcher.score", kind_choice, "\"last\"", .choices = "last best", .change = KEY_FIXED},
    {"searcher.time_budget", kind_duration, .change = KEY_FREE},
    {"searcher.max_trials", kind_integer, .min = 1, .max = TRIALS_MAX, .change = KEY_MAY_GROW},
    {"searcher.max_concurrent_trials", kind_integer, .max = TRIALS_MAX, .change = KEY_FREE},
    {"searcher.sampler", kind_choice, .choices = "random tpe", .change = KEY_FIXED},
    {"searcher.repeats", kind_integer, .min = 1, .max = TRIALS_MAX, .change = KEY_FIXED},
    {"searcher.time_metric", kind_name, .change = KEY_FIXED},
    {"searcher.max_time", kind_integer, .min = 1, .max = LENGTH_MAX, .change = KEY_FIXED},
    {"searcher.divisor", kind_divisor, .change = KEY_FIXED},
    {"searcher.num_rungs", kind_integer, .min = 1, .max = RUNGS_MAX, .change = KEY_FIXED},
    {"searcher.max_rungs", kind_integer, .min = 1, .max = RUNGS_MAX, .change = KEY_FIXED},
    {"searcher.mode", kind_choice, .choices = "aggressive standard conservative",
     .change = KEY_FIXED},
    {"searcher.bracket_rungs", kind_rung_counts, .min = 1, .max = RUNGS_MAX, .change = KEY_FIXED},
    {"searcher.stop_once", kind_boolean, .change = KEY_FIXED},
    {"searcher.population_size", kind_integer, .min = 1, .max = TRIALS_MAX, .change = KEY_FIXED},
    {"searcher.num_rounds", kind_integer, .min = 1, .max = TRIALS_MAX, .change = KEY_FIXED},
    {"searcher.length_per_round", kind_length_or_batches, .min = 1, .max = INT_MAX,
     .change = KEY_FIXED},
    {"searcher.replace_function.truncate_fraction", kind_fraction, .max = 50, .change = KEY_FIXED},
    {"searcher.explore_function.resample_probability", kind_fraction, .max = 100,
     .change = KEY_FIXED},
    {"searcher.explore_function.perturb_factor", kind_fraction, .max = 100, .change = KEY_FIXED},
    {"searcher.source_checkpoint_uuid", kind_name, .change = KEY_FIXED},
    {"searcher.source_trial_id", kind_integer, .min = 1, .max = INT_MAX, .change = KEY_FIXED},
    {"searcher.source_run", kind_name, .change = KEY_FIXED},
    {"searcher.max_length", kind_length_or_batches, .min = 1, .max = LENGTH_MAX,
     .change = KEY_MAY_GROW},

    {"scheduling_unit", kind_integer, "100", .min = 1, .max = INT_MAX, .change = KEY_FREE},
    {"records_per_epoch", kind_integer, "0", .max = LENGTH_MAX, .change = KEY_FIXED},
    {"min_validation_period", kind_length, "{\"batches\":0}", .max = LENGTH_MAX,
     .change = KEY_FREE},
    {"min_checkpoint_period", kind_length, "{\"batches\":0}", .max = LENGTH_MAX,
     .change = KEY_FREE},
    {"perform_initial_validation", kind_boolean, "false", .change = KEY_FREE},
    {"checkpoint_policy", kind_choice, "\"best\"", .choices = "best all none", .change = KEY_FREE},

    {"checkpoint_storage.type", kind_choice, .choices = "shared_fs directory s3 gcs azure",
     .change = KEY_FREE},
    {"checkpoint_storage.host_path", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.storage_path", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.container_path", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.bucket", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.container", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.prefix", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.endpoint_url", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.account_url", kind_name, .change = KEY_FREE},
    {"checkpoint_storage.access_key", kind_name, .change = KEY_FREE, .conceal = storage_conceal},
    {"checkpoint_storage.secret_key", kind_name, .change = KEY_FREE, .conceal = storage_conceal},
    {"checkpoint_storage.connection_string", kind_name, .change = KEY_FREE,
     .conceal = storage_conceal},
    {"checkpoint_storage.credential", kind_name, .change = KEY_FREE, .conceal = storage_conceal},
    {"checkpoint_storage.save_trial_latest", kind_integer, "1", .max = INT_MAX, .change = KEY_FREE},
    {"checkpoint_storage.save_trial_best", kind_integer, "1", .max = INT_MAX, .change = KEY_FREE},
    {"checkpoint_storage.save_experiment_best", kind_integer, "0", .max = INT_MAX,
     .change = KEY_FREE},

    {"optimizations.aggregation_frequency", kind_integer, "1", .min = 1, .max = INT_MAX,
     .change = KEY_FIXED},
    {"optimizations.average_aggregated_gradients", kind_boolean, "true", .change = KEY_FIXED},
    {"optimizations.gradient_compression", kind_boolean, "false", .change = KEY_FIXED},

    {"resources.slots_per_node", kind_integer, .min = 1, .max = SLOTS_MAX, .change = KEY_FREE},
    {"resources.slots_per_trial", kind_integer, .min = 1, .max = SLOTS_MAX, .change = KEY_FREE},
    {"resources.max_slots", kind_integer, .min = 1, .max = SLOTS_MAX, .change = KEY_FREE},
    {"resources.placement", kind_choice, "\"pack\"",
     .choices = "pack spread strict_pack strict_spread", .change = KEY_FREE},
    {"resources.min_slots", kind_integer, .min = 1, .max = SLOTS_MAX, .change = KEY_FREE},
    {"resources.cpus_per_slot", kind_integer, .min = 1, .max = SLOTS_MAX, .change = KEY_FREE},
    {"resources.interfaces", kind_interfaces, "[]", .change = KEY_FREE},

    {"timeouts.rendezvous", kind_duration, "300", .change = KEY_FREE},
    {"timeouts.node", kind_duration, "60", .change = KEY_FREE},
    {"timeouts.hang", kind_duration, .change = KEY_FREE},
    {"timeouts.exit_barrier", kind_duration, .change = KEY_FREE},
    {"timeouts.shutdown", kind_duration, "300", .change = KEY_FREE},
    {"timeouts.collective", kind_duration, "1800", .change = KEY_FREE},
    {0},
};

const struct key *key_find(const char *path)
{
    for (const struct key *key = config_keys; key->path; key++)
        if (strcmp(key->path, path) == 0)
            return key;
    return NULL;
}

bool key_may_be_secret(const char *path)
{
    for (const struct key *key = config_keys; key->path; key++) {
        size_t shared = strlen(path) < strlen(key->path) ? strlen(path) : strlen(key->path);
        if (key->conceal && shared && strncmp(key->path, path, shared) == 0)
            return true;
    }
    return false;
}

json_t *key_default(const struct key *key)
{
    return key->fallback ? json_loads(key->fallback, JSON_DECODE_ANY, NULL) : json_null();
}

void key_store(const struct key *key, json_t *config, json_t *value)
{
    const char *path = key->path;
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1) {
        size_t length = (size_t)(dot - path);
        if (!json_object_getn(config, path, length))
            json_object_setn_new(config, path, length, json_object());
        config = json_object_getn(config, path, length);
    }
    json_object_set_new(config, path, value);
}

/* The names in the map whose keys' paths start with `prefix`, as a new object: each is true if it
 * is, or leads to, a key with secrets. */
static json_t *names_under(const char *prefix)
{
    json_t *names = json_object();
    for (const struct key *key = config_keys; key->path; key++) {
        if (strncmp(key->path, prefix, strlen(prefix)) != 0)
            continue;
        const char *name = key->path + strlen(prefix);
        size_t length = strcspn(name, ".");
        if (key->conceal || !json_object_getn(names, name, length))
            json_object_setn_new(names, name, length, json_boolean(key->conceal));
    }
    return names;
}

/* Everything that a stray key could have been meant as, its `siblings` first. */
static json_t *candidates(const struct field *stray, const json_t *siblings, const char *prefix)
{
    json_t *paths = json_object();
    const char *name;
    json_t *unused;
    json_object_foreach((json_t *)siblings, name, unused) {
        AUTO_FREE char *path = xformat("%s%s", prefix, name);
        json_object_set(paths, path, json_true());
    }
    const struct field *root = stray;
    while (root->parent)
        root = root->parent;
    json_object_foreach(json_object_get(root->value, "hyperparameters"), name, unused) {
        AUTO_FREE char *path = xformat("hyperparameters.%s", name);
        json_object_set(paths, path, json_true());
    }
    json_object_update_new(paths, names_under(""));
    for (const struct key *key = config_keys; key->path; key++)
        json_object_set(paths, key->path, json_true());
    json_object_update_new(paths,
                           words_set("searcher.max_length.epochs searcher.max_length.batches"));
    return paths;
}

static int refuse_unknown(const struct field *stray, const json_t *siblings, const char *prefix,
                          struct error *err)
{
    json_auto_t *paths = candidates(stray, siblings, prefix);
    const char *nearest = words_nearest(paths, stray->key);
    AUTO_FREE char *list = words_listed(siblings);
    if (!nearest)
        field_refuse(stray, err, "is an unknown key; the keys here are %s", list);
    else if (strchr(nearest, '.') && strcmp(nearest, stray->key) == 0)
        field_refuse(stray, err, "is an unknown key; write it as a map within a map");
    else
        field_refuse(stray, err, "is an unknown key; did you mean %s%s?", nearest,
                     *prefix && !strchr(nearest, '.') ? ", at the top level" : "");
    return -1;
}

/* Resolves the keys whose paths start with `prefix` into `config`. */
static int resolve_group(const struct field *group, const char *prefix, json_t *config,
                         struct error *err)
{
    json_auto_t *names = names_under(prefix);
    if (field_is_set(group) && !json_is_object(group->value)) {
        AUTO_FREE char *list = words_listed(names);
        field_expect(group, err, "a map with keys such as %s", *prefix ? list : "command");
        return -1;
    }
    const char *name;
    json_t *value;
    json_object_foreach(group->value, name, value) {
        struct field member = field_member(group, name);
        if (!json_object_get(names, name))
            return refuse_unknown(&member, names, prefix, err);
    }

    json_object_foreach(names, name, value) {
        struct field member = field_member(group, name);
        member.secret = json_is_true(value);
        AUTO_FREE char *path = xformat("%s%s", prefix, name);
        const struct key *key = key_find(path);
        if (!key) {
            xappend(&path, ".");
            if (resolve_group(&member, path, config, err) < 0)
                return -1;
            continue;
        }
        json_t *resolved =
            field_is_set(&member) ? key->resolve(key, &member, err) : key_default(key);
        if (!resolved)
            return -1;
        key_store(key, config, resolved);
    }
    return 0;
}

json_t *keys_resolve(const struct field *root, struct error *err)
{
    json_auto_t *config = json_object();
    return resolve_group(root, "", config, err) < 0 ? NULL : json_incref(config);
}
