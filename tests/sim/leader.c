/* leader.c. */
#include "leader.h"

#include "disk.h"
#include "group.h"
#include "promises.h"
#include "util/json.h"

#include <string.h>

struct chore {
    struct leader *leader;
    json_t *command;
    bool succeeded;
};

void leader_begin(struct leader *leader, json_t *first_event)
{
    int epoch = journal_epoch(leader->journal);
    trace(&leader->agent->host, "leads in epoch %d", epoch);
    leader->agent->leader = leader;
    leader->exchanges = exchanges_create(members_send, leader);
    leader->scribe = scribe_create(leader);
    json_object_set_new(first_event, "epoch", json_integer(epoch));
    scribe_submit(leader->scribe, first_event);
    members_open(leader);
}

void leader_on_message(struct leader *leader, int agent, json_t *message)
{
    if (json_text_is(message, "type", "exchange")) {
        REQUIRE(
            !exchanges_add(leader->exchanges, agent, &(struct frame){.head = message, .body = ""}),
            "a gather is taken for deserted");
    } else {
        json_object_set_new(message, "agent", json_integer(agent));
        scribe_submit(leader->scribe, json_incref(message));
    }
}

static void end(struct leader *leader)
{
    leader->ended = true;
    members_dismiss(leader->members);
}

void leader_step_down(struct leader *leader)
{
    struct agent *agent = leader->agent;
    trace(&agent->host, "steps down");
    leader->ended = leader->deposed = true;
    groups_kill_all(agent);
    scribe_halt(leader->scribe);
    members_drop_all(leader->members);
    uplink_lose(agent->uplink);
    if (agent->id < 0)
        agent_finish(agent);
}

void leader_on_journal_failure(struct leader *leader, bool replaced)
{
    if (leader->ended)
        return;
    if (replaced)
        leader_step_down(leader);
    else
        end(leader);
}

static void commit(void *context)
{
    struct chore *chore = context;
    chore->succeeded = disk_commit(chore->command);
}

static void committed(void *context)
{
    const struct chore *chore = context;
    scribe_submit(chore->leader->scribe, json_pack("{ss sO sO ss*}", "type", "committed", "trial",
                                                   json_at(chore->command, "trial"), "save",
                                                   json_at(chore->command, "save"), "error",
                                                   chore->succeeded ? NULL : "the disk is full"));
    agent_on_progress(chore->leader->agent);
}

static void remove_checkpoint(void *context)
{
    const struct chore *chore = context;
    if (disk_remove(chore->command))
        promises_check_checkpoints(json_int_at(chore->command, "trial"));
}

static void removed(void *chore)
{
    agent_on_progress(((struct chore *)chore)->leader->agent);
}

static void start_chore(struct leader *leader, json_t *command, action_fn *work, action_fn *done)
{
    struct chore *chore = allocate(sizeof *chore, NULL);
    *chore = (struct chore){.leader = leader, .command = retain(json_incref(command))};
    lane_add(leader->agent->storage, work, done, chore);
}

void leader_carry_out(struct leader *leader, json_t *command)
{
    if (json_at(command, "to")) {
        members_send(leader, json_int_at(command, "to"), json_incref(command), NULL, 0);
        return;
    }
    trace_json(&leader->agent->host, "does", command);
    if (json_text_is(command, "type", "forget"))
        exchanges_forget(leader->exchanges, json_int_at(command, "trial"));
    else if (json_text_is(command, "type", "end"))
        end(leader);
    else if (json_text_is(command, "type", "commit"))
        start_chore(leader, command, commit, committed);
    else if (json_text_is(command, "type", "remove"))
        start_chore(leader, command, remove_checkpoint, removed);
    else if (json_text_is(command, "type", "say"))
        REQUIRE(!strstr(json_text_at(command, "text"), SAVE_IS_GONE),
                "a save is needed, but was dropped");
    else
        REQUIRE(json_text_is(command, "type", "tally"),
                "the model of the leader lacks the command %s", json_text_at(command, "type"));
}

bool leader_is_leading(const struct leader *leader)
{
    return leader && !leader->deposed;
}

bool leader_is_done(const struct leader *leader)
{
    return !leader || (scribe_is_idle(leader->scribe) && members_have_left(leader->members));
}
