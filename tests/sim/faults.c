#include "faults.h"

#include "group.h"
#include "leader.h"
#include "scenario.h"
#include "util/alloc.h"
#include "util/json.h"
#include "world.h"

#include <math.h>

enum { TEMPTATIONS_MAX = 40 };

static struct faults {
    int left;
    unsigned kinds;  /* a bit for each that this seed uses, so that some seeds dwell on a few */
    int temptations; /* until the next fault, unless its time comes first */
    struct agent *tempted;
    double end_s;
    struct timer next;
} faults;

double faults_end_s(void)
{
    return faults.left ? INFINITY : faults.end_s;
}

static double outage_end_s(void)
{
    double until_s = now_s() + scenario.timeout_s * between(0, one_in(2) ? 1 : 3);
    trace(NULL, "for %.4f s", until_s - now_s());
    faults.end_s = fmax(faults.end_s, until_s);
    return until_s;
}

static void crash_workers(struct agent *agent)
{
    if (agent->groups)
        workers_crash(agent->groups, "failed", one_in(2));
}

static void freeze_workers(struct agent *agent)
{
    if (agent->groups)
        workers_freeze(agent->groups);
}

static void kill_agent(struct agent *agent)
{
    agent_die(agent);
}

static void power_off(struct agent *agent)
{
    agent->host.powered_off = true;
    agent_die(agent);
    disk_lose_power(&agent->host);
}

static void kill_job(struct agent *unused)
{
    (void)unused;
    for (struct agent *agent = world_agents(); agent; agent = agent->next)
        power_off(agent);
}

static void pause_agent(struct agent *agent)
{
    agent->host.paused_until_s = outage_end_s();
}

static void stall_storage(struct agent *agent)
{
    agent->host.stalled_until_s = outage_end_s();
}

static void freeze_storage(struct agent *unused)
{
    (void)unused;
    double until_s = outage_end_s();
    for (struct agent *agent = world_agents(); agent; agent = agent->next)
        agent->host.stalled_until_s = until_s;
}

static void fill_disk(struct agent *agent)
{
    agent->host.failing_writes = pick(1, 6);
}

static void cut_off(struct agent *agent)
{
    agent->host.cut_until_s = outage_end_s();
    agent->host.cut_from = NULL;
}

static void unplug(struct agent *agent)
{
    cut_off(agent);
    agent->host.stalled_until_s = agent->host.cut_until_s;
}

static void split(struct agent *first)
{
    cut_off(first);
    for (struct agent *agent = world_agents(); agent; agent = agent->next) {
        if (!one_in(3))
            continue;
        trace(&agent->host, "is on that side");
        agent->host.cut_until_s = first->host.cut_until_s;
        agent->host.cut_from = NULL;
    }
}

static struct agent *any_agent(void)
{
    struct agent *chosen = NULL;
    int count = 0;
    for (struct agent *agent = world_agents(); agent; agent = agent->next)
        if (!agent->host.dead && one_in(++count))
            chosen = agent;
    return chosen;
}

static void cut_one_path(struct agent *agent)
{
    const struct agent *other = any_agent();
    if (other == agent)
        return;
    trace(&other->host, "is the other end");
    cut_off(agent);
    agent->host.cut_from = &other->host;
}

static void send_signal(struct agent *agent)
{
    if (agent->host.paused_until_s <= now_s())
        agent_signal(agent, one_in(4));
}

static void stop_trial(struct agent *agent)
{
    if (leader_is_leading(agent->leader) && agent->host.paused_until_s <= now_s())
        scribe_submit(agent->leader->scribe,
                      json_pack("{ss si}", "type", "stop_trial", "trial", 1));
}

static void join(struct agent *unused)
{
    (void)unused;
    world_add_guest();
}

/* Those that may be a leader's only fault come first. */
enum { LEADER_KINDS = 4 };

static const struct {
    const char *name;
    void (*strike)(struct agent *agent);
    bool harmless; /* it is no excuse for a job to end before the run has completed */
} KINDS[] = {
    {"the agent is killed", kill_agent, false},
    {"the node loses power", power_off, false},
    {"the agent is paused", pause_agent, false},
    {"the node loses network and storage", unplug, false},
    {"the node is cut off", cut_off, false},
    {"the cluster splits", split, false},
    {"one path is cut", cut_one_path, false},
    {"its storage stalls", stall_storage, false},
    {"all storage freezes", freeze_storage, false},
    {"its writes fail", fill_disk, false},
    {"the whole job is killed", kill_job, false},
    {"a stop signal comes", send_signal, false},
    {"a trial is stopped", stop_trial, false},
    {"a worker crashes", crash_workers, true},
    {"a worker freezes", freeze_workers, true},
    {"a guest joins", join, true},
};

static struct agent *any_leader(void)
{
    for (struct agent *agent = world_agents(); agent; agent = agent->next)
        if (!agent->host.dead && leader_is_leading(agent->leader))
            return agent;
    return NULL;
}

static void shelter_attempts_without(const struct agent *leader)
{
    for (struct attempt *attempt = attempts_all(); attempt; attempt = attempt->earlier) {
        attempt->sheltered = attempt->started == attempt->group_count;
        for (int i = 0; attempt->sheltered && i < attempt->group_count; i++)
            attempt->sheltered = attempt->groups[i]->agent != leader;
    }
}

static bool can_spare(const struct agent *leader)
{
    for (const struct agent *agent = world_agents(); agent; agent = agent->next)
        if (agent->id < 0)
            return false;
    return history_acknowledged()->sizes && leader->leader->history.state->phase == PHASE_RUNNING &&
           (scenario.nodes - 1) * scenario.slots_per_node >= scenario.least_slots;
}

static void schedule(void)
{
    faults.tempted = NULL;
    faults.temptations =
        one_in(2) ? pick(1, TEMPTATIONS_MAX * (one_in(2) ? 1 : scenario.nodes)) : 0;
    /* Often soon after the last, while the run is still recovering. */
    double within_s = one_in(2) ? scenario_length_s() / 2 : 1.5 * scenario.timeout_s;
    if (faults.left)
        timer_after(&faults.next, between(0, within_s));
}

static void strike(void *context)
{
    (void)context;
    bool only_leader = scenario.only_leader_fails;
    struct agent *agent = only_leader      ? any_leader()
                          : faults.tempted ? faults.tempted
                          : one_in(2)      ? any_leader()
                                           : any_agent();
    int kind;
    do
        kind = pick(0, (only_leader ? LEADER_KINDS : (int)COUNT_OF(KINDS)) - 1);
    while (!(faults.kinds >> kind & 1));
    faults.left--;
    faults.end_s = fmax(faults.end_s, now_s());
    schedule();
    if (!agent || agent->host.dead)
        return;
    trace(&agent->host, "FAULT: %s", KINDS[kind].name);
    if (only_leader)
        shelter_attempts_without(agent);
    if (!KINDS[kind].harmless && !(only_leader && can_spare(agent)))
        world_excuse_job();
    KINDS[kind].strike(agent);
}

void faults_tempt(struct host *host)
{
    if (!faults.left || !faults.temptations || --faults.temptations)
        return;
    faults.tempted = (struct agent *)host;
    timer_after(&faults.next, 0);
}

void faults_begin(void)
{
    faults = (struct faults){.left = scenario.faults, .next = timer_for(NULL, strike, NULL)};
    faults.kinds = (unsigned)pick(0, (1 << COUNT_OF(KINDS)) - 1) | 1U << pick(0, LEADER_KINDS - 1);
    schedule();
}
