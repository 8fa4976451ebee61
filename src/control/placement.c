/* The slots, and how an attempt's ranks lie on those that it got. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <stdio.h>

struct agent_key {
    char text[16];
};

static struct agent_key key_of(int agent)
{
    struct agent_key key;
    snprintf(key.text, sizeof key.text, "%d", agent);
    return key;
}

void agent_set_add(json_t *set, int agent)
{
    json_object_set_new(set, key_of(agent).text, json_integer(agent));
}

bool agent_set_has(const json_t *set, int agent)
{
    return json_object_get(set, key_of(agent).text);
}

bool agent_set_remove(json_t *set, int agent)
{
    return json_object_del(set, key_of(agent).text) == 0;
}

static void count_slot(struct controller *controller, const struct slot *slot, int change)
{
    controller->free_slots += slot->presence == SLOT_HERE && !slot->busy ? change : 0;
    controller->busy_slots += slot->busy ? change : 0;
    controller->away_slots += slot->presence == SLOT_AWAY ? change : 0;
}

void placement_add_agent(struct controller *controller, int agent, enum presence presence)
{
    const json_t *record = json_array_get(controller->state->agents, (size_t)agent);
    controller->first_slots = xgrow(controller->first_slots, (size_t)agent, sizeof(int));
    controller->first_slots[agent] = controller->slot_count;
    for (int index = 0; index < (int)json_array_size(json_at(record, "slots")); index++) {
        controller->slots =
            xgrow(controller->slots, (size_t)controller->slot_count, sizeof *controller->slots);
        struct slot *slot = &controller->slots[controller->slot_count++];
        *slot = (struct slot){agent, json_int_at(record, "node"), index, presence, false};
        count_slot(controller, slot, 1);
    }
}

void placement_set_presence(struct controller *controller, int agent, enum presence presence)
{
    struct slot *end = controller->slots + controller->slot_count;
    for (struct slot *slot = controller->slots + controller->first_slots[agent];
         slot < end && slot->agent == agent && slot->presence != SLOT_GONE; slot++) {
        count_slot(controller, slot, -1);
        slot->presence = presence;
        count_slot(controller, slot, 1);
    }
}

static struct slot *slot_of(const struct controller *controller, const json_t *slots, size_t rank)
{
    return &controller->slots[json_integer_value(json_array_get(slots, rank))];
}

void placement_mark(struct controller *controller, const json_t *slots, bool busy)
{
    for (size_t rank = 0; rank < json_array_size(slots); rank++) {
        struct slot *slot = slot_of(controller, slots, rank);
        count_slot(controller, slot, -1);
        slot->busy = busy;
        count_slot(controller, slot, 1);
    }
}

json_t *placement_agents(const struct controller *controller, const json_t *slots)
{
    json_t *agents = json_object();
    for (size_t rank = 0; rank < json_array_size(slots); rank++)
        agent_set_add(agents, slot_of(controller, slots, rank)->agent);
    return agents;
}

/* The rank after the last one on the node of rank `first`. */
static size_t node_end(const struct controller *controller, const json_t *slots, size_t first)
{
    size_t end = first;
    while (end < json_array_size(slots) &&
           slot_of(controller, slots, end)->node == slot_of(controller, slots, first)->node)
        end++;
    return end;
}

/* Runs of [workers, nodes], so that a start message does not grow with the cluster. */
static json_t *node_sizes(const struct controller *controller, const json_t *slots)
{
    json_t *runs = json_array();
    for (size_t first = 0, end; first < json_array_size(slots); first = end) {
        end = node_end(controller, slots, first);
        json_t *last = json_array_get(runs, json_array_size(runs) - 1);
        json_t *nodes = json_array_get(last, 1);
        if (json_integer_value(json_array_get(last, 0)) == (json_int_t)(end - first))
            json_integer_set(nodes, json_integer_value(nodes) + 1);
        else
            json_array_append_new(runs, json_pack("[ii]", (int)(end - first), 1));
    }
    return runs;
}

static json_t *describe_slots(const struct controller *controller, const json_t *slots,
                              size_t first, size_t end)
{
    json_t *described = json_array();
    for (size_t rank = first; rank < end; rank++) {
        const struct slot *slot = slot_of(controller, slots, rank);
        const json_t *agent = json_array_get(controller->state->agents, (size_t)slot->agent);
        json_t *copy = json_copy(json_array_get(json_at(agent, "slots"), (size_t)slot->index));
        json_object_set_new(copy, "agent", json_integer(slot->agent));
        json_array_append_new(described, copy);
    }
    return described;
}

void placement_send_starts(struct controller *controller, const json_t *slots, const json_t *common)
{
    json_auto_t *sizes = node_sizes(controller, slots);
    json_auto_t *agents = placement_agents(controller, slots);
    int node_index = 0;
    int agent_index = 0;
    for (size_t first = 0, end; first < json_array_size(slots); first = end, node_index++) {
        end = node_end(controller, slots, first);
        json_auto_t *local_slots = describe_slots(controller, slots, first, end);
        for (size_t rank = first; rank < end; rank++) {
            int agent = slot_of(controller, slots, rank)->agent;
            if (rank > first && agent == slot_of(controller, slots, rank - 1)->agent)
                continue;
            json_t *start =
                json_pack("{si si si si si si sO sO}", "to", agent, "size",
                          (int)json_array_size(slots), "agent_index", agent_index++, "agent_count",
                          (int)json_object_size(agents), "node_index", node_index, "first_rank",
                          (int)first, "node_sizes", sizes, "local_slots", local_slots);
            json_object_update(start, (json_t *)common);
            emit_command(controller, "start", start);
        }
    }
}
