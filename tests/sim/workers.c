/* The program: each step is a collective, and may be followed by a validation, a save, a gather
 * through the leader, and a check whether to stop, as in client/stop.c. */
#include "control/controller.h"
#include "group.h"
#include "promises.h"
#include "scenario.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

static struct attempt *attempts;

void attempts_begin(void)
{
    attempts = NULL;
}

struct attempt *attempts_all(void)
{
    return attempts;
}

bool workers_are_running(const struct group *group)
{
    return group->state != WORKER_UNBORN && group->state != WORKER_GONE;
}

static void exit_workers(struct group *group)
{
    struct attempt *attempt = group->attempt;
    trace(&group->agent->host, "workers of trial %d exit at step %d", attempt->trial, group->step);
    group->state = WORKER_GONE;
    attempt->running--;
    attempt->broken = true;
    timer_within(&attempt->step, between(0, scenario.step_s));
    timer_stop(&group->lease);
    timer_after(&group->reaper, between(0, 0.01));
}

void workers_kill(void *context)
{
    struct group *group = context;
    if (!workers_are_running(group))
        return;
    group->killed = true;
    exit_workers(group);
}

void workers_crash(struct group *group, const char *verdict, bool primary)
{
    if (!workers_are_running(group))
        return;
    int stop_at = group->stop_at;
    bool needed = stop_at < 0 ? group->checks > 0 : stop_at > 0 && group->checks <= stop_at;
    group_report(group, "worker_failed",
                 json_pack("{sO ss ss sb sb}", "rank", json_at(group->start, "first_rank"),
                           "reason", "it crashed", "verdict", verdict, "primary", primary, "needed",
                           needed));
    exit_workers(group);
}

void workers_freeze(struct group *group)
{
    if (group->state != WORKER_IN_COLLECTIVE)
        return;
    group->state = WORKER_FROZEN;
    group_report(group, "process_stopped", NULL);
}

static void save(struct group *group)
{
    if (!scenario.save_every || group->saved_step == group->step)
        return;
    group->saved_step = group->step;
    group_report(group, "saved",
                 json_pack("{sI si sb}", "save",
                           (json_int_t)save_number(group->attempt->number, ++group->saves), "step",
                           group->step, "keep", group->step % KEEP_EVERY == 0));
}

static void end_cleanly(struct group *group)
{
    save(group);
    group_report(group, "worker_done", NULL);
    exit_workers(group);
}

static void begin_step(struct group *group)
{
    struct attempt *attempt = group->attempt;
    if (group->step >= group->length) {
        end_cleanly(group);
        return;
    }
    group->state = WORKER_IN_COLLECTIVE;
    if (++attempt->in_collective == attempt->group_count || attempt->broken)
        timer_within(&attempt->step, between(0.5, 1.5) * scenario.step_s);
}

static void act_on_stop(struct group *group)
{
    struct attempt *attempt = group->attempt;
    if (group->stop_at < 0) {
        group->state = WORKER_AT_CHECK;
    } else if (group->checks <= group->stop_at) {
        begin_step(group);
    } else {
        REQUIRE(!attempt->stopped_at || attempt->stopped_at == group->step,
                "the ranks of trial %d stop at different steps", attempt->trial);
        attempt->stopped_at = group->step;
        end_cleanly(group);
    }
}

static void check_for_stop(struct group *group)
{
    group->checks += scenario.save_every > 0;
    if (scenario.save_every && group->held_at >= 0)
        act_on_stop(group);
    else
        begin_step(group);
}

void workers_on_stop_at(struct group *group)
{
    if (group->state == WORKER_AT_CHECK)
        act_on_stop(group);
    else if (group->stop_at == 0 && group->checks == 0)
        workers_crash(group, "failed", true); /* by the stop signal */
}

static char *gather_tag(const struct group *group)
{
    return xformat("gather %d", group->step);
}

void workers_on_gathered(struct group *group, const char *tag)
{
    AUTO_FREE char *awaited = gather_tag(group);
    if (group->state == WORKER_GONE)
        return;
    REQUIRE(group->state == WORKER_GATHERING && strcmp(tag, awaited) == 0,
            "trial %d gets an answer that it does not wait for", group->attempt->trial);
    check_for_stop(group);
}

static void finish_step(struct group *group)
{
    int step = ++group->step;
    if (group->index == 0 && (step % scenario.validate_every == 0 || step == group->length))
        group_report(group, "validated",
                     json_pack("{si sf}", "step", step, "metric",
                               scenario_metric(group->attempt->trial, step)));
    if (scenario.save_every && (step % scenario.save_every == 0 || step % KEEP_EVERY == 0))
        save(group);
    if (scenario.save_every && scenario.gathers) {
        AUTO_FREE char *tag = gather_tag(group);
        group->state = WORKER_GATHERING;
        group_exchange(group, tag);
    } else {
        check_for_stop(group);
    }
}

static void on_step(void *context)
{
    struct attempt *attempt = context;
    bool broken = attempt->broken;
    for (int i = 0; !broken && i < attempt->group_count; i++)
        if (attempt->groups[i]->state == WORKER_FROZEN)
            return;
    attempt->in_collective = 0;
    for (int i = 0; i < attempt->group_count; i++) {
        struct group *group = attempt->groups[i];
        if (!broken)
            finish_step(group);
        else if (scenario.notices_loss && group && group->state == WORKER_IN_COLLECTIVE)
            workers_crash(group, "peer_lost", false);
    }
}

void workers_launch(struct group *group)
{
    trace(&group->agent->host, "launches attempt %d of trial %d", group->attempt->number,
          group->attempt->trial);
    promises_check_launch(group);
    group->attempt->running++;
    int pause_at = json_int_at(group->start, "overrides.searcher.max_length.batches");
    group->length = pause_at ? pause_at : scenario.steps;
    group->step = group->saved_step = json_int_at(group->start, "origin.step");
    if (scenario.save_every)
        group_report(group, "library_used", NULL);
    begin_step(group);
}

struct attempt *attempt_for(const json_t *start)
{
    int trial = json_int_at(start, "trial");
    int number = json_int_at(start, "attempt");
    int count = json_int_at(start, "agent_count");
    for (struct attempt *attempt = attempts; attempt; attempt = attempt->earlier) {
        if (attempt->trial != trial || attempt->number != number)
            continue;
        REQUIRE(attempt->group_count == count, "attempt %d of trial %d is started twice", number,
                trial);
        return attempt;
    }
    struct attempt *attempt = allocate(sizeof *attempt, NULL);
    *attempt = (struct attempt){.trial = trial,
                                .number = number,
                                .groups = allocate((size_t)count * sizeof(struct group *), NULL),
                                .group_count = count,
                                .step = timer_for(NULL, on_step, attempt),
                                .earlier = attempts};
    return attempts = attempt;
}
