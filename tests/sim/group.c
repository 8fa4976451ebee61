/* group.c, and the keepers' lease. */
#include "group.h"

#include "scenario.h"
#include "util/json.h"

#include <string.h>
#include <utlist.h>

static const char READY_TAG[] = "ready";

struct group *group_find(const struct agent *agent, const json_t *command)
{
    struct group *group = agent->groups;
    while (group && (group->attempt->trial != json_int_at(command, "trial") ||
                     group->attempt->number != json_int_at(command, "attempt")))
        group = group->next;
    return group;
}

void group_report(struct group *group, const char *type, json_t *fields)
{
    json_t *event = json_pack("{ss si si}", "type", type, "trial", group->attempt->trial, "attempt",
                              group->attempt->number);
    json_object_update_new(event, fields);
    json_array_append_new(group->reports, event);
    timer_within(&group->reader, 0);
}

static void read_reports(void *context)
{
    struct group *group = context;
    JSON_EACH(event, group->reports) {
        if (json_text_is(event, "type", "saved"))
            shelf_add(group, event);
        agent_tell_leader(group->agent, json_incref(event));
    }
    json_array_clear(group->reports);
}

void group_exchange(struct group *group, const char *tag)
{
    group_report(group, "exchange",
                 json_pack("{ss si si}", "tag", tag, "index", group->index, "count",
                           group->attempt->group_count));
}

static int hold_at_check(struct group *group)
{
    if (group->held_at < 0)
        group->held_at = group->checks;
    return group->stop_at >= 0 ? group->stop_at : group->held_at;
}

static void reap(void *context)
{
    struct group *group = context;
    struct agent *agent = group->agent;
    group_report(group, "group_ended",
                 json_pack("{sb si si}", "aborted",
                           (group->aborted && !group->launched) || group->killed, "step",
                           group->step, "checks", hold_at_check(group)));
    read_reports(group);
    group->ending = true;
    timer_stop(&group->stop_limit);
    DL_DELETE(agent->groups, group);
    agent_on_progress(agent);
}

void group_on_kill(struct group *group, const json_t *command)
{
    (void)command;
    group->aborted |= !group->ending;
    group->ending = true;
    workers_kill(group);
    if (!group->launched)
        timer_within(&group->reaper, 0);
}

void groups_kill_all(struct agent *agent)
{
    for (struct group *group = agent->groups; group; group = group->next)
        group_on_kill(group, NULL);
}

void groups_renew_lease(struct agent *agent, double until_s)
{
    agent->lease_until_s = until_s;
    for (struct group *group = agent->groups; group; group = group->next)
        if (workers_are_running(group))
            timer_after(&group->lease, until_s - now_s());
}

static void on_stop_limit(void *group)
{
    group_on_kill(group, NULL);
}

void group_on_stop(struct group *group, const json_t *command)
{
    timer_within(&group->stop_limit, scenario.experiment->timeouts.shutdown_s);
    group_report(group, "stop_checks", json_pack("{si}", "checks", hold_at_check(group)));
    if (!group->launched)
        group_on_kill(group, command);
}

void group_on_stop_at(struct group *group, const json_t *command)
{
    if (group->stop_at >= 0)
        return;
    group->stop_at = json_int_at(command, "check");
    workers_on_stop_at(group);
}

void group_on_dump(struct group *group, const json_t *command)
{
    (void)command;
    group_report(group, "stacks",
                 json_pack("{s[{sO sb}]}", "stacks", "rank", json_at(group->start, "first_rank"),
                           "stopped", group->state == WORKER_FROZEN));
}

static void launch(struct group *group)
{
    REQUIRE(!group->launched, "a group of trial %d is launched twice", group->attempt->trial);
    double until_s = group->agent->lease_until_s;
    if (until_s && until_s <= now_s()) {
        group_on_kill(group, NULL);
        return;
    }
    group->launched = true;
    if (until_s)
        timer_after(&group->lease, until_s - now_s());
    workers_launch(group);
}

void group_on_exchanged(struct group *group, const json_t *command)
{
    const char *tag = json_text_at(command, "tag");
    if (group->ending)
        return;
    if (strcmp(tag, READY_TAG) == 0)
        launch(group);
    else
        workers_on_gathered(group, tag);
}

void group_prepared(struct group *group)
{
    if (group->ending)
        return;
    if (group->attempt->group_count == 1)
        launch(group);
    else
        group_exchange(group, READY_TAG);
}

void group_start(struct agent *agent, json_t *start)
{
    struct group *group = allocate(sizeof *group, NULL);
    *group = (struct group){.agent = agent,
                            .attempt = attempt_for(start),
                            .start = retain(json_incref(start)),
                            .index = json_int_at(start, "agent_index"),
                            .held_at = -1,
                            .stop_at = -1,
                            .stop_limit = timer_for(&agent->host, on_stop_limit, group),
                            .reaper = timer_for(&agent->host, reap, group),
                            .reports = retain(json_array()),
                            .reader = timer_for(&agent->host, read_reports, group),
                            .lease = timer_for(NULL, workers_kill, group)};
    struct attempt *attempt = group->attempt;
    REQUIRE(!attempt->groups[group->index], "attempt %d of trial %d is started twice",
            attempt->number, attempt->trial);
    attempt->groups[group->index] = group;
    attempt->started++;
    DL_APPEND(agent->groups, group);
    shelf_prepare(group);
}
