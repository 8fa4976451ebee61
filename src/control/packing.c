/* Which slots an attempt gets, by resources.placement. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

/* A node's usable slots: a stretch of the candidates. */
struct shelf {
    int first, count, taken;
};

static bool suits(const struct controller *controller, const struct trial *trial,
                  const struct slot *slot, bool ever)
{
    if (ever ? slot->presence == SLOT_GONE : slot->presence != SLOT_HERE || slot->busy)
        return false;
    const json_t *set_aside = controller->state->set_aside;
    if (!trial->avoided && !set_aside)
        return true;
    const char *host = host_of(controller, slot->agent);
    return !json_object_get(trial->avoided, host) && !json_object_get(set_aside, host);
}

static int by_node(const void *left, const void *right, void *context)
{
    const struct slot *slots = context;
    int a = *(const int *)left;
    int b = *(const int *)right;
    return slots[a].node != slots[b].node ? slots[a].node - slots[b].node : a - b;
}

static int fullest_first(const void *left, const void *right)
{
    const struct shelf *a = left;
    const struct shelf *b = right;
    return a->count != b->count ? b->count - a->count : a->first - b->first;
}

/* Whole nodes, then the tightest fit for the rest, which leaves the large gaps for others. */
static void pack(struct shelf *nodes, int node_count, int wanted, bool one_node)
{
    for (int next = 0; wanted > 0 && next < node_count; next++) {
        int chosen = next;
        for (int i = next + 1; i < node_count && nodes[i].count >= wanted; i++)
            if (nodes[i].count < nodes[chosen].count)
                chosen = i;
        nodes[chosen].taken = nodes[chosen].count < wanted ? nodes[chosen].count : wanted;
        wanted = one_node ? 0 : wanted - nodes[chosen].taken;
    }
}

static void spread(struct shelf *nodes, int node_count, int wanted, bool one_each)
{
    for (int round = 0; node_count && round < (one_each ? 1 : nodes[0].count); round++)
        for (int i = 0; i < node_count && nodes[i].count > round && wanted > 0; i++, wanted--)
            nodes[i].taken++;
}

static json_t *choose(const struct controller *controller, const struct trial *trial, int wanted,
                      bool ever)
{
    AUTO_FREE int *candidates = xcalloc((size_t)controller->slot_count, sizeof *candidates);
    int found = 0;
    for (int i = 0; i < controller->slot_count; i++)
        if (suits(controller, trial, &controller->slots[i], ever))
            candidates[found++] = i;
    qsort_r(candidates, (size_t)found, sizeof *candidates, by_node, controller->slots);
    AUTO_FREE struct shelf *nodes = xcalloc((size_t)found, sizeof *nodes);
    int node_count = 0;
    for (int i = 0; i < found; i++) {
        if (i == 0 ||
            controller->slots[candidates[i]].node != controller->slots[candidates[i - 1]].node)
            nodes[node_count++].first = i;
        nodes[node_count - 1].count++;
    }

    const char *policy = json_text_at(controller->experiment->config, "resources.placement");
    qsort(nodes, (size_t)node_count, sizeof *nodes, fullest_first);
    (strstr(policy, "spread") ? spread : pack)(nodes, node_count, wanted, strstr(policy, "strict"));
    AUTO_FREE bool *taken = xcalloc((size_t)found, sizeof *taken);
    for (int i = 0; i < node_count; i++)
        memset(taken + nodes[i].first, true, (size_t)nodes[i].taken);
    json_t *slots = json_array();
    for (int i = 0; i < found; i++)
        if (taken[i])
            json_array_append_new(slots, json_integer(candidates[i]));
    return slots;
}

static int allowance(const struct controller *controller)
{
    int limit = controller->experiment->resources.max_slots;
    return limit && limit - controller->busy_slots < controller->free_slots
               ? limit - controller->busy_slots
               : controller->free_slots;
}

bool placement_has_room(const struct controller *controller, int slots)
{
    return allowance(controller) >= slots;
}

int placement_count(const struct controller *controller, const struct trial *trial, bool ever)
{
    int limit = controller->experiment->resources.max_slots;
    json_auto_t *slots = choose(controller, trial,
                                !ever   ? allowance(controller)
                                : limit ? limit
                                        : controller->slot_count,
                                ever);
    return (int)json_array_size(slots);
}

static bool are_all_usable(const struct controller *controller, const struct trial *trial,
                           const json_t *slots)
{
    JSON_EACH(index, slots)
        if (!suits(controller, trial, &controller->slots[json_integer_value(index)], false))
            return false;
    return true;
}

json_t *placement_find(const struct controller *controller, const struct job *job)
{
    int least = json_int_at(controller->state->sizes, "least");
    int most = json_int_at(controller->state->sizes, "most");
    int room = allowance(controller);
    /* Starting small now would mean a restart as soon as the rest are back. */
    if (room < least || (room < most && controller->away_slots))
        return NULL;
    /* Its save and its paused processes are where it was. */
    if ((int)json_array_size(job->last_slots) == most && room >= most &&
        are_all_usable(controller, job->trial, job->last_slots))
        return json_incref(job->last_slots);
    json_auto_t *slots = choose(controller, job->trial, room < most ? room : most, false);
    return (int)json_array_size(slots) < least ? NULL : json_incref(slots);
}
