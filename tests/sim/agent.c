/* agent.c and signals.c. */
#include "group.h"
#include "leader.h"
#include "scenario.h"
#include "util/alloc.h"
#include "util/json.h"

struct agent *agent_create(int number, bool guest)
{
    struct agent *agent = allocate(sizeof *agent, NULL);
    *agent = (struct agent){.host.number = number,
                            .guest = guest,
                            .id = -1,
                            .storage = lane_for(&agent->host),
                            .shelf = retain(json_array()),
                            .finish_limit = timer_for(&agent->host, agent_die, agent)};
    agent->uplink = uplink_create(agent);
    return agent;
}

json_t *agent_record(const struct agent *agent)
{
    int number = agent->host.number;
    json_t *slots = json_array();
    for (int i = 0; i < scenario.slots_per_node; i++)
        json_array_append_new(slots, json_pack("{si}", "gpu", i));
    return json_pack("{so si sb so}", "host", json_sprintf("n%d", number), "node", number, "guest",
                     agent->guest, "slots", slots);
}

void agent_die(void *context)
{
    struct agent *agent = context;
    if (agent->host.dead)
        return;
    trace(&agent->host, "is gone");
    agent->host.dead = true;
    links_close_all(&agent->host);
    for (struct group *group = agent->groups; group; group = group->next)
        workers_kill(group);
}

void agent_on_progress(void *context)
{
    struct agent *agent = context;
    uplink_on_progress(agent->uplink);
    if (!agent->finishing || agent->groups || lane_is_busy(agent->storage))
        return;
    uplink_close(agent->uplink);
    if (leader_is_done(agent->leader))
        agent_die(agent);
}

void agent_finish(struct agent *agent)
{
    if (agent->finishing)
        return;
    agent->finishing = true;
    timer_after(&agent->finish_limit, scenario.experiment->timeouts.shutdown_s);
    groups_kill_all(agent);
    agent_on_progress(agent);
}

void agent_signal(struct agent *agent, bool insistent)
{
    if (agent->id < 0)
        agent_finish(agent);
    else
        agent_tell_leader(agent, json_pack("{ss ss ss sb}", "type", "stop", "cause", "signal",
                                           "reason", "a signal", "now", insistent));
}

static void on_welcome(struct agent *agent, json_t *welcome)
{
    agent->id = json_int_at(welcome, "agent");
    uplink_on_welcome(agent->uplink, welcome);
}

static void on_end(struct agent *agent, json_t *command)
{
    (void)command;
    agent_finish(agent);
}

static const struct {
    const char *type;
    void (*to_agent)(struct agent *agent, json_t *command);
    void (*to_group)(struct group *group, const json_t *command);
} COMMANDS[] = {
    {"welcome", .to_agent = on_welcome},       {"end", .to_agent = on_end},
    {"start", .to_agent = group_start},        {"hold", .to_agent = shelf_hold},
    {"write", .to_agent = shelf_write},        {"stop", .to_group = group_on_stop},
    {"stop_at", .to_group = group_on_stop_at}, {"kill", .to_group = group_on_kill},
    {"dump", .to_group = group_on_dump},       {"exchanged", .to_group = group_on_exchanged},
};

void agent_obey(struct agent *agent, json_t *command)
{
    trace_json(&agent->host, "gets", command);
    if (agent->finishing)
        return;
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        if (!json_text_is(command, "type", COMMANDS[i].type))
            continue;
        struct group *group = COMMANDS[i].to_group ? group_find(agent, command) : NULL;
        if (group)
            COMMANDS[i].to_group(group, command);
        else if (COMMANDS[i].to_agent)
            COMMANDS[i].to_agent(agent, command);
        return;
    }
    violation("the model of the agent lacks the command %s", json_text_at(command, "type"));
}
