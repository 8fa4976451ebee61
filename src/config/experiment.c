#include "config/experiment.h"

#include "config/command.h"
#include "config/keys.h"
#include "config/kinds.h"
#include "config/node.h"
#include "config/override.h"
#include "config/parse.h"
#include "config/program.h"
#include "config/search.h"
#include "config/storage.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

/* A member of `config` that is no key: with its default filled in, max_restarts cannot tell. */
#define RESTARTS_GIVEN "max_restarts_given"

/* Steals `config`. */
static struct experiment *create(json_t *config)
{
    struct experiment *experiment = xmalloc(sizeof *experiment);
    const json_t *seed = json_at(config, "reproducibility.experiment_seed");
    *experiment = (struct experiment){
        .config = config,
        .name = json_text_at(config, "name"),
        .hyperparameters = json_at(config, "hyperparameters"),
        .seed = seed ? json_integer_value(seed) : -1,
        .resumes_itself = json_at(config, "resume"),
        .max_restarts_given = json_true_at(config, RESTARTS_GIVEN),
        .max_restarts = json_int_at(config, "max_restarts"),
        .stop_signal = signal_number(json_text_at(config, "stop_signal")),
        .searcher.name = json_text_at(config, "searcher.name"),
        .is_search = !json_text_is(config, "searcher.name", "single"),
        .searcher.time_budget_s = json_number_value(json_at(config, "searcher.time_budget")),
        .resources.max_slots = json_int_at(config, "resources.max_slots"),
        .searcher.metric = json_text_at(config, "searcher.metric"),
        .searcher.smaller_is_better = json_true_at(config, "searcher.smaller_is_better"),
        .resources.slots_per_node = json_int_at(config, "resources.slots_per_node"),
        .resources.slots_per_trial = json_int_at(config, "resources.slots_per_trial"),
        .resources.cpus_per_slot = json_int_at(config, "resources.cpus_per_slot"),
        .resources.interfaces = json_at(config, "resources.interfaces"),
        .keep.trial_latest = json_int_at(config, "checkpoint_storage.save_trial_latest"),
        .keep.trial_best = json_int_at(config, "checkpoint_storage.save_trial_best"),
        .keep.experiment_best = json_int_at(config, "checkpoint_storage.save_experiment_best"),
        .timeouts.rendezvous_s = json_double_at(config, "timeouts.rendezvous"),
        .resources.min_slots = json_int_at(config, "resources.min_slots"),
        .timeouts.hang_s = json_number_value(json_at(config, "timeouts.hang")),
        .timeouts.exit_barrier_s = json_number_value(json_at(config, "timeouts.exit_barrier")),
        .timeouts.node_s = json_double_at(config, "timeouts.node"),
        .timeouts.shutdown_s = json_double_at(config, "timeouts.shutdown"),
        .timeouts.collective_s = json_double_at(config, "timeouts.collective"),
    };
    if (program_role_slots(config))
        experiment->resources.slots_per_trial = program_role_slots(config);
    return experiment;
}

static json_t *resolve(const struct field *root, bool restarts_given, struct error *err)
{
    json_auto_t *config = keys_resolve(root, err);
    if (!config || program_check(root, config, err) < 0 || search_check(root, config, err) < 0 ||
        storage_check(root, config, err) < 0 || command_check(root, config, err) < 0)
        return NULL;
    json_object_set_new(config, RESTARTS_GIVEN, json_boolean(restarts_given));
    return json_incref(config);
}

static json_t *name_from_path(const char *path)
{
    AUTO_FREE char *name = xstrdup(basename(path));
    char *extension = strrchr(name, '.');
    if (extension && extension > name)
        *extension = '\0';
    return json_from_message(name[strspn(name, " \t\n")] ? name : "experiment");
}

/* An empty file is an empty map, which overrides can fill. */
static json_t *read_with_overrides(const char *path, const char *const *overrides,
                                   struct error *err)
{
    json_auto_t *root = parse_file(path, err);
    if (json_is_null(node_value(root))) {
        json_auto_t *source = json_string_nocheck(path);
        json_decref(root);
        root = node_create(json_object(), source, 0, NULL);
    }
    for (; json_is_object(node_value(root)) && overrides && *overrides; overrides++)
        if (override_apply(root, *overrides, err) < 0)
            return NULL;
    return json_incref(root);
}

struct experiment *experiment_load(const char *path, const char *const *overrides,
                                   struct error *err)
{
    json_auto_t *node = read_with_overrides(path, overrides, err);
    if (!node)
        return NULL;
    struct field root = {.value = node_value(node), .node = node};
    json_t *config = resolve(&root, json_at(root.value, "max_restarts"), err);
    if (!config)
        return NULL;
    if (!json_at(config, "name"))
        json_object_set_new(config, "name", name_from_path(path));
    return create(config);
}

struct experiment *experiment_from_config(json_t *config, struct error *err)
{
    json_auto_t *keys = json_copy(config);
    json_object_del(keys, RESTARTS_GIVEN);
    json_t *checked =
        resolve(&(struct field){.value = keys}, json_true_at(config, RESTARTS_GIVEN), err);
    return checked ? create(checked) : NULL;
}

void experiment_destroy(struct experiment *experiment)
{
    if (experiment)
        json_decref(experiment->config);
    free(experiment);
}

json_t *experiment_public_config(const struct experiment *experiment)
{
    json_t *config = json_deep_copy(experiment->config);
    json_object_del(config, RESTARTS_GIVEN);
    for (const struct key *key = config_keys; key->path; key++)
        if (key->conceal && json_at(config, key->path))
            key_store(key, config, key->conceal(json_at(config, key->path)));
    return config;
}
