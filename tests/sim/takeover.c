/* takeover.c and opening.c. A launch begins only when the last one is gone, so liveness.c has no
 * part here. */
#include "leader.h"
#include "scenario.h"
#include "util/json.h"

static void clear(void *context)
{
    struct leader *leader = context;
    journal_close(leader->journal);
    state_destroy(leader->history.state);
    if (leader->exchanges)
        exchanges_destroy(leader->exchanges);
}

static struct leader *listen_as(struct agent *agent)
{
    struct leader *leader = allocate(sizeof *leader, clear);
    leader->agent = agent;
    leader->port = port_open(&agent->host);
    leader->contact = retain(json_pack("{si}", "port", leader->port->number));
    return leader;
}

static void forget_history(struct leader *leader)
{
    state_destroy(leader->history.state);
    leader->history = (struct history){.state = state_create()};
}

/* Returns the newest segment, or -1. */
static int inspect(struct leader *leader)
{
    struct journal_tip tip;
    struct error err;
    forget_history(leader);
    int result =
        journal_read_in(&DISK_SEGMENTS, RUN_DIR, history_visit, &leader->history, &tip, &err);
    REQUIRE(result == 0 || leader->agent->host.dead, "the journal cannot be read: %s", err.text);
    json_decref(tip.header);
    return result < 0 ? -1 : tip.segment;
}

static void claim(struct leader *leader)
{
    forget_history(leader);
    leader->journal = journal_claim_in(&DISK_SEGMENTS, RUN_DIR, leader->last_segment,
                                       leader->contact, history_visit, &leader->history, NULL);
    if (!leader->journal)
        return;
    json_auto_t *snapshot = history_snapshot(&leader->history);
    if (journal_begin(leader->journal, snapshot, NULL) == 0) {
        history_check_replay(&leader->history);
        history_acknowledge(leader->history.head, leader->last_segment + 1);
    } else {
        journal_close(leader->journal);
        leader->journal = NULL;
    }
}

static void open_run(void *context)
{
    struct leader *leader = context;
    leader->last_segment = inspect(leader);
    if (leader->last_segment >= 0)
        claim(leader);
}

static void opened(void *context)
{
    struct leader *leader = context;
    if (!leader->journal || leader->agent->finishing) {
        agent_die(leader->agent);
        return;
    }
    leader_begin(leader,
                 json_pack("{ss ss si}", "type", "open", "id", "run", "seed", pick(0, 999)));
    members_await_launch(leader);
    members_attach_self(leader);
}

void takeover_open(struct agent *first)
{
    struct leader *leader = listen_as(first);
    lane_add(first->storage, open_run, opened, leader);
    for (struct agent *agent = first->next; agent; agent = agent->next)
        uplink_meet(agent->uplink, leader->port->number);
}

struct leader *takeover_create(struct agent *agent, int last_segment,
                               const struct sighting *sighting, double predecessor_wait_s)
{
    trace(&agent->host, "claims the lead after segment %d", last_segment);
    struct leader *leader = listen_as(agent);
    json_object_update_new(leader->contact,
                           json_pack("{si si}", "agent", agent->id, "opened", sighting->opened));
    leader->last_segment = last_segment;
    leader->predecessor = sighting->leader;
    leader->predecessor_wait_s = predecessor_wait_s;
    return leader;
}

void takeover_claim(struct leader *leader)
{
    if (inspect(leader) >= 0 && leader->history.state->phase == PHASE_RUNNING)
        claim(leader);
}

void takeover_finish(struct leader *leader)
{
    struct agent *agent = leader->agent;
    if (leader->history.state->phase > PHASE_RUNNING ||
        (leader->history.state->phase == PHASE_PENDING && leader->journal))
        agent_finish(agent);
    if (!leader->journal || agent->finishing) {
        leader->port->closed = true;
        return;
    }
    /* One whose claim failed has closed its port too, but its workers run on. */
    if (leader->history.state->leader != leader->predecessor)
        leader->predecessor_wait_s = succession_wait_for_agents_s(scenario.timeout_s);
    leader_begin(leader, json_pack("{ss si}", "type", "take_over", "leader", agent->id));
    members_await_return(leader);
    members_attach_self(leader);
}
