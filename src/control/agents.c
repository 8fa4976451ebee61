/* Agents that join, leave, are lost, or come over to a new leader; and nodes that are set aside. */
#include "config/command.h"
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <limits.h>

enum { TRIALS_TO_SET_ASIDE = 3 };

static const json_t *record_of(const struct controller *controller, int agent)
{
    return json_array_get(controller->state->agents, (size_t)agent);
}

const char *host_of(const struct controller *controller, int agent)
{
    return json_text_at(record_of(controller, agent), "host");
}

/* The first agents decide how large a trial is for as long as the run stays open. */
static json_t *choose_sizes(const struct controller *controller, const json_t *event)
{
    int slots = 0;
    JSON_EACH(agent, json_at(event, "agents"))
        slots += (int)json_array_size(json_at(agent, "slots"));
    int asked = controller->experiment->resources.slots_per_trial;
    int least = json_at(event, "least") ? json_int_at(event, "least")
                                        : controller->experiment->resources.min_slots;
    int cap = controller->experiment->resources.max_slots;
    int most = least ? INT_MAX : slots;
    if (controller->experiment->is_search)
        most = least ? least : command_least_slots(controller->experiment);
    most = asked ? asked : cap && cap < most ? cap : most;
    return json_pack("{si si sb}", "least", least ? least : most, "most", most, "reruns",
                     json_at(event, "least") != NULL);
}

void agents_on_joined(struct controller *controller, const json_t *event)
{
    struct run_state *state = controller->state;
    size_t first = json_array_size(state->agents);
    emit_record(controller, "agents_joined",
                json_pack("{sO so*}", "agents", json_at(event, "agents"), "sizes",
                          first ? NULL : choose_sizes(controller, event)));
    for (size_t agent = first; agent < json_array_size(state->agents); agent++)
        placement_add_agent(
            controller, (int)agent,
            json_true_at(record_of(controller, (int)agent), "setting_up") ? SLOT_AWAY : SLOT_HERE);
}

void agents_on_ready(struct controller *controller, const json_t *event)
{
    JSON_EACH(agent, json_at(event, "agents"))
        placement_set_presence(controller, (int)json_integer_value(agent), SLOT_HERE);
}

void agents_take_over(struct controller *controller)
{
    JSON_EACH(agent, controller->state->agents)
        placement_add_agent(controller, (int)agent_index,
                            json_true_at(agent, "lost") ? SLOT_GONE : SLOT_AWAY);
}

void agents_on_rejoin(struct controller *controller, const json_t *event)
{
    int agent = json_int_at(event, "agent");
    placement_set_presence(controller, agent, SLOT_HERE);
    for (struct job *job = controller->jobs; job; job = job->hh.next) {
        AUTO_FREE char *trial = xformat("%d", job->id);
        if (json_int_at(json_at(event, "attempts"), trial) != job->trial->attempts)
            attempt_lose_start(controller, job, agent);
    }
}

static void remove_agent(struct controller *controller, int agent, const char *reason)
{
    emit_record(controller, "agent_lost", json_pack("{si ss}", "agent", agent, "reason", reason));
    placement_set_presence(controller, agent, SLOT_GONE);
    agent_set_remove(controller->leaving, agent);
    free(controller->last_loss);
    controller->last_loss =
        xformat("lost task %d on %s (%s)", json_int_at(record_of(controller, agent), "task"),
                host_of(controller, agent), reason);
    emit_say(controller, "%s", controller->last_loss);
    for (struct job *job = controller->jobs; job; job = job->hh.next) {
        saves_lose_agent(controller, job, agent);
        attempt_lose_agent(controller, job, agent);
    }
}

void agents_on_lost(struct controller *controller, const json_t *event)
{
    int agent = json_int_at(event, "agent");
    if (record_of(controller, agent) && !json_true_at(record_of(controller, agent), "lost"))
        remove_agent(controller, agent, json_text_at(event, "reason"));
}

bool agents_take_leave(struct controller *controller, const json_t *stop)
{
    int agent = json_int_at(stop, "agent");
    const json_t *record = record_of(controller, agent);
    if (!json_at(stop, "agent") || !json_true_at(record, "guest") ||
        agent == controller->state->leader)
        return false;
    if (json_true_at(record, "lost"))
        return true;
    agent_set_add(controller->leaving, agent);
    placement_set_presence(controller, agent, SLOT_GONE);
    for (struct job *job = controller->jobs; job; job = job->hh.next)
        if (agent_set_has(job->agents, agent))
            attempt_interrupt(controller, job, json_true_at(stop, "now"));
    return true;
}

static bool is_needed(const struct controller *controller, int agent)
{
    for (const struct job *job = controller->jobs; job; job = job->hh.next)
        if (agent_set_has(job->agents, agent) ||
            (agent_set_has(job->holders, agent) && !saves_are_durable(job)))
            return true;
    return false;
}

void agents_advance(struct controller *controller)
{
    const char *key;
    json_t *id;
    void *next;
    json_object_foreach_safe(controller->leaving, next, key, id) {
        int agent = (int)json_integer_value(id);
        if (is_needed(controller, agent))
            continue;
        remove_agent(controller, agent, "it was told to stop");
        emit_command(controller, "end",
                     json_pack("{si si}", "to", agent, "status", STATUS_STOPPED));
    }
}

/* A node is suspect only while trials succeed elsewhere: else the program is at fault. */
void agents_judge_node(struct controller *controller, const struct job *job)
{
    if (job->outcome == OUTCOME_COMPLETED) {
        const char *key;
        json_t *agent;
        json_object_foreach(job->agents, key, agent)
            json_object_del(controller->suspects,
                            host_of(controller, (int)json_integer_value(agent)));
        controller->successes++;
        return;
    }
    const char *host = json_text_at(job->failure, "host");
    if (job->outcome != OUTCOME_FAILED && job->outcome != OUTCOME_FAILED_FIRST)
        return;
    if (!json_object_get(controller->suspects, host))
        json_object_set_new(controller->suspects, host,
                            json_pack("{s{} si}", "trials", "successes", controller->successes));
    const json_t *suspect = json_object_get(controller->suspects, host);
    agent_set_add(json_at(suspect, "trials"), job->id);
    if (json_object_size(json_at(suspect, "trials")) < TRIALS_TO_SET_ASIDE ||
        json_int_at(suspect, "successes") == controller->successes ||
        json_object_get(controller->state->set_aside, host))
        return;
    emit_record(controller, "node_set_aside", json_pack("{ss}", "host", host));
    emit_say(
        controller,
        "%s is set aside: %zu different trials have failed on it, while others succeeded elsewhere",
        host, json_object_size(json_at(suspect, "trials")));
}
