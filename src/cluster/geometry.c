#include "cluster/geometry.h"

#include "cluster/cores.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

static int count_at(const json_t *agent, const char *key)
{
    return (int)json_array_size(json_at(agent, key));
}

/* Maps what identifies each GPU of a node to {gpu, agents that see it}. */
static json_t *distinct_gpus(const json_t *node)
{
    json_t *gpus = json_object();
    JSON_EACH(agent, node) {
        AUTO_FREE char *devices = json_to_text(json_at(agent, "devices"), 0);
        JSON_EACH(token, json_at(agent, "gpus")) {
            const char *text = json_string_value(token);
            bool is_index = text[strspn(text, "0123456789")] == '\0';
            AUTO_FREE char *key = xformat("%s %s", text, is_index && devices ? devices : "");
            if (!json_object_get(gpus, key))
                json_object_set_new(gpus, key, json_pack("{sO s[]}", "gpu", token, "agents"));
            json_array_append(json_at(json_object_get(gpus, key), "agents"), agent);
        }
    }
    return gpus;
}

/* Fills agents in order up to their fair share, so that neighbouring slots stay together. */
static void give_slot(const json_t *candidates, int fair_share, json_t *gpu)
{
    json_t *owner = json_array_get(candidates, 0);
    JSON_EACH(agent, candidates)
        if (count_at(owner, "slots") >= fair_share &&
            count_at(agent, "slots") < count_at(owner, "slots"))
            owner = agent;
    json_array_append_new(json_at(owner, "slots"),
                          json_pack("{s[] sO* sO*}", "cpus", "gpu", gpu, "devices",
                                    gpu ? json_at(owner, "devices") : NULL));
}

static void deal_slots(const json_t *node, json_t *gpus, int count)
{
    int fair_share = count / (int)json_array_size(node);
    if (fair_share == 0)
        fair_share = 1;
    void *at = NULL;
    for (int slot = 0; slot < count; slot++) {
        at = at ? json_object_iter_next(gpus, at) : NULL;
        at = at ? at : json_object_iter(gpus);
        const json_t *gpu = at ? json_object_iter_value(at) : NULL;
        give_slot(gpu ? json_at(gpu, "agents") : node, fair_share, json_at(gpu, "gpu"));
    }
}

static int distinct_cpus(const json_t *node)
{
    json_auto_t *seen = json_object();
    JSON_EACH(agent, node) {
        JSON_EACH(cpu, json_at(agent, "cpus")) {
            json_int_t number = json_integer_value(cpu);
            json_object_setn_new_nocheck(seen, (const char *)&number, sizeof number, json_true());
        }
    }
    return (int)json_object_size(seen);
}

static int count_slots(const json_t *node, const struct experiment *experiment, bool gpu_run,
                       int gpus)
{
    int wanted = 0;
    JSON_EACH(agent, node)
        wanted += json_int_at(agent, "wants_slots");
    if (wanted)
        return wanted;
    /* A CPU worker cannot be part of a GPU trial. */
    if (gpu_run && !gpus)
        return 0;
    if (experiment->resources.slots_per_node)
        return experiment->resources.slots_per_node;
    return gpu_run ? gpus : (int)json_array_size(node);
}

static void divide_node(const json_t *node, const struct experiment *experiment, bool gpu_run,
                        struct geometry *geometry)
{
    json_auto_t *gpus = distinct_gpus(node);
    int gpu_count = (int)json_object_size(gpus);
    int tasks = (int)json_array_size(node);
    int slots = count_slots(node, experiment, gpu_run, gpu_count);
    deal_slots(node, gpus, slots);

    int cpus = distinct_cpus(node);
    geometry->slots += slots;
    geometry->gpus += gpu_count;
    geometry->cpus += cpus;
    geometry->idle_gpus += gpu_count > slots ? gpu_count - slots : 0;
    if (!geometry->tightest.host ||
        (int64_t)cpus * geometry->tightest.slots < (int64_t)geometry->tightest.cpus * slots) {
        geometry->tightest.host = json_text_at(json_array_get(node, 0), "host");
        geometry->tightest.tasks = tasks;
        geometry->tightest.slots = slots;
        geometry->tightest.gpus = gpu_count;
        geometry->tightest.cpus = cpus;
    }
}

static void add_to(json_t *lists, const char *key, json_t *agent)
{
    if (!json_object_get(lists, key))
        json_object_set_new(lists, key, json_array());
    json_array_append(json_object_get(lists, key), agent);
}

int geometry_divide(json_t *agents, const struct experiment *experiment, struct geometry *geometry,
                    struct error *err)
{
    *geometry = (struct geometry){.tasks = (int)json_array_size(agents)};
    json_auto_t *hosts = json_object();
    json_auto_t *nodes = json_object();
    bool gpu_run = false;
    JSON_EACH(agent, agents) {
        AUTO_FREE char *key =
            xformat("%s %s", json_text_at(agent, "host"), json_text_at(agent, "boot"));
        add_to(hosts, key, agent);
        if (json_true_at(agent, "own_node"))
            xappend(&key, " %zu", agent_index);
        add_to(nodes, key, agent);
        json_object_set_new(agent, "slots", json_array());
        gpu_run |= count_at(agent, "gpus") > 0;
    }

    const char *key;
    json_t *node;
    json_object_foreach(nodes, key, node) {
        JSON_EACH(agent, node)
            json_object_set_new(agent, "node", json_integer(geometry->nodes));
        geometry->nodes++;
        divide_node(node, experiment, gpu_run, geometry);
    }
    json_t *host;
    json_object_foreach(hosts, key, host)
        if (cores_deal(host, experiment->resources.cpus_per_slot, err) < 0)
            return -1;
    if (experiment->resources.slots_per_trial > geometry->slots)
        return error_set(err,
                         "resources.slots_per_trial is %d, but the allocation has only %d; "
                         "ask for more, or set resources.slots_per_node",
                         experiment->resources.slots_per_trial, geometry->slots);
    return 0;
}
