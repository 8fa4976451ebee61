/* A group prepares (its origin, its MPI server), meets the attempt's other groups, runs its
 * workers, and has ended when all their trees are gone. */
#include "agent/group.h"

#include "agent/errand.h"
#include "agent/warm.h"
#include "cluster/address.h"
#include "store/checkpoint.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <signal.h>
#include <string.h>
#include <utlist.h>

static const double PROGRESS_PERIOD_S = 0.1, DEBUG_PERIOD_S = 30;
static const char READY_TAG[] = "ready";

struct group *group_find(const struct agent *agent, int trial, int attempt)
{
    struct group *group = agent->groups;
    while (group && (group->trial != trial || group->attempt != attempt))
        group = group->next;
    return group;
}

static void tell_with_body(struct group *group, const char *type, json_t *fields, const void *body,
                           size_t size)
{
    json_t *head =
        json_pack("{ss si si}", "type", type, "trial", group->trial, "attempt", group->attempt);
    json_object_update_new(head, fields);
    agent_tell_leader(group->agent, head, body, size);
}

void group_tell(struct group *group, const char *type, json_t *fields)
{
    tell_with_body(group, type, fields, NULL, 0);
}

void group_tell_validation(struct group *group, const json_t *report, json_t *metric)
{
    group_tell(group, "validated",
               json_pack("{sO sO sO* so*}", "step", json_at(report, "step"), "metric", metric,
                         "time", json_at(report, "time"), "total",
                         group->total ? json_integer(group->total) : NULL));
}

void group_exchange(struct group *group, const char *tag, int index, int count, bool to_root,
                    const void *bytes, size_t size)
{
    tell_with_body(
        group, "exchange",
        json_pack("{ss si si sb}", "tag", tag, "index", index, "count", count, "to_root", to_root),
        bytes, size);
}

void group_fail(struct group *group, const char *reason)
{
    if (!group->ending)
        worker_report_failure(&group->workers[0], reason, "failed", true);
}

static void send_progress(void *context)
{
    struct group *group = context;
    if (group->progress)
        group_tell(group, "progress", group->progress);
    group->progress = NULL;
}

void group_note_progress(struct group *group, json_t *news)
{
    if (json_int64_at(news, "step") > group->step)
        group->step = json_int64_at(news, "step");
    if (json_at(news, "total"))
        group->total = json_int64_at(news, "total");
    if (group->progress) {
        json_object_update_recursive(group->progress, news);
        json_decref(news);
    } else {
        group->progress = news;
        watch_after(group->progress_timer, PROGRESS_PERIOD_S);
    }
}

/* A new leader asks again, and must get the same answer. */
static int64_t hold_at_check(struct group *group)
{
    for (int i = 0, first = group->held_at < 0; first && i < group->worker_count; i++) {
        int64_t passed = worker_hold_at_check(&group->workers[i]);
        group->held_at = passed > group->held_at ? passed : group->held_at;
    }
    return group->stop_at >= 0 ? group->stop_at : group->held_at;
}

static void destroy(void *context)
{
    struct group *group = context;
    struct agent *agent = group->agent;
    send_progress(group);
    json_t *killed = json_array();
    for (int i = 0; i < group->worker_count; i++)
        if (group->workers[i].killed)
            json_array_append_new(killed, json_integer(group->workers[i].rank));
    group_tell(group, "group_ended",
               json_pack("{sb so sI sI}", "aborted",
                         (group->aborted && !group->launched) || json_array_size(killed), "killed",
                         killed, "step", (json_int_t)group->step, "checks",
                         (json_int_t)hold_at_check(group)));
    DL_DELETE(agent->groups, group);
    group_mpi_release(group);
    trial_dir_release(group);
    for (int i = 0; i < group->worker_count; i++)
        worker_clear(&group->workers[i]);
    watch_destroy(group->progress_timer);
    watch_destroy(group->stop_limit);
    watch_destroy(group->reaper);
    warm_release(group);
    release_descriptor(&group->spare_port_fd);
    json_decref(group->mpi_envs);
    json_decref(group->master);
    json_decref(group->agreed);
    resume_destroy(group->resume);
    vigil_destroy(group->vigil);
    watch_destroy(group->debug_timer);
    json_decref(group->start);
    free(group->workers);
    free(group);
    if (agent->finishing)
        recorder_sync(agent->recorder, NULL, NULL);
    agent_on_progress(agent);
}

void group_check_ended(struct group *group)
{
    for (int i = 0; i < group->worker_count; i++)
        if (group->workers[i].keeper)
            return;
    group->ending = true;
    for (int i = 0; i < group->worker_count; i++)
        errand_kill(group->workers[i].dump);
    /* Later, because our callers are still using the group. */
    if (resume_has_finished(group) && group->errands == 0)
        watch_after(group->reaper, 0);
}

void group_end_errand(struct group *group)
{
    group->errands--;
    if (group->ending)
        group_check_ended(group);
}

json_t *group_builtins(const struct group *group)
{
    AUTO_FREE char *trial_dir = rundir_trial_path(group->agent->dir, group->trial);
    return json_pack("{ss si sO si si sO*}", "trial_dir", trial_dir, "trial_id", group->trial,
                     "seed", json_at(group->start, "seed"), "slots", group->size, "nodes",
                     group->node_count, "checkpoint", json_at(group->agreed, "checkpoint"));
}

static void on_debug_timer(void *context)
{
    struct group *group = context;
    stacks_dump(group, true);
    watch_after(group->debug_timer, DEBUG_PERIOD_S);
}

static void signal_workers(struct group *group, int number)
{
    for (int i = 0; i < group->worker_count; i++)
        if (group->workers[i].keeper)
            keeper_signal(group->workers[i].keeper, number);
}

void group_on_kill(struct group *group, const struct frame *frame)
{
    (void)frame;
    group->aborted |= !group->ending;
    group->ending = true;
    signal_workers(group, SIGKILL);
    group_check_ended(group);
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
        for (int i = 0; i < group->worker_count; i++)
            if (group->workers[i].keeper)
                keeper_renew(group->workers[i].keeper, until_s - clock_steady_s());
}

void groups_resume_output(struct agent *agent)
{
    setup_resume_output(agent->setup);
    for (struct group *group = agent->groups; group; group = group->next)
        for (int i = 0; i < group->worker_count * 2; i++)
            output_resume(group->workers[i / 2].outputs[i % 2]);
}

static void on_stop_limit(void *context)
{
    struct group *group = context;
    say("trial %d on %s has not stopped within timeouts.shutdown, and is killed", group->trial,
        json_text_at(group->agent->record, "host"));
    group_on_kill(group, NULL);
}

void group_on_stop(struct group *group, const struct frame *frame)
{
    (void)frame;
    watch_within(group->stop_limit, group->agent->experiment->timeouts.shutdown_s);
    group_tell(group, "stop_checks", json_pack("{sI}", "checks", (json_int_t)hold_at_check(group)));
    if (!group->launched)
        group_on_kill(group, NULL);
}

void group_on_stop_at(struct group *group, const struct frame *frame)
{
    if (group->stop_at >= 0)
        return;
    group->stop_at = json_int64_at(frame->head, "check");
    for (int i = 0; i < group->worker_count; i++)
        session_send(&group->workers[i], json_incref(frame->head), NULL, 0);
    /* No rank has ever asked whether to stop. */
    if (group->stop_at == 0)
        signal_workers(group, group->agent->passed_signal ? group->agent->passed_signal
                                                          : group->agent->experiment->stop_signal);
}

static void launch(struct group *group)
{
    double until_s = group->agent->lease_until_s;
    /* After a pause, the attempt may have been replaced. */
    if (until_s && until_s <= clock_steady_s()) {
        group_on_kill(group, NULL);
        return;
    }
    group->launched = true;
    vigil_begin(group);
    group->memory_kills = diagnosis_memory_kills();
    if (json_true_at(group->agent->experiment->config, "debug"))
        watch_after(group->debug_timer, DEBUG_PERIOD_S);
    struct error err;
    for (int i = 0; i < group->worker_count; i++) {
        if (worker_start(&group->workers[i], &err) < 0) {
            worker_report_failure(&group->workers[i], err.text, "failed", true);
            group_on_kill(group, NULL);
            return;
        }
    }
}

void group_on_exchanged(struct group *group, const struct frame *frame)
{
    const char *tag = json_text_at(frame->head, "tag");
    if (group->ending)
        return;
    if (strcmp(tag, READY_TAG) == 0) {
        size_t size = 0;
        const char *first = frame_next_item(frame->body, frame->body_size, &(size_t){0}, &size);
        json_object_update_new(group->agreed, json_loadb(first, size, 0, NULL));
        if (!group->master)
            group->master = json_incref(json_at(group->agreed, "master"));
        launch(group);
    } else if (strncmp(tag, "mpi", strlen("mpi")) == 0) {
        group_mpi_on_exchanged(group, frame);
    } else {
        for (int i = 0; i < group->worker_count; i++)
            session_send(&group->workers[i], json_incref(frame->head), frame->body,
                         frame->body_size);
    }
}

/* For JAX's coordinator. It stays bound, so that nobody else is given it, yet rank 0 may listen. */
static void reserve_spare_port(struct group *group)
{
    int port;
    if ((group->spare_port_fd = address_bind_any(&port, NULL)) < 0)
        return;
    setsockopt(group->spare_port_fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    json_object_set_new(group->master, "spare_port", json_integer(port));
}

void group_prepared(struct group *group)
{
    if (--group->preparations > 0 || group->ending)
        return;
    if (group->master)
        reserve_spare_port(group);
    int index = json_int_at(group->start, "agent_index");
    int count = json_int_at(group->start, "agent_count");
    if (count == 1) {
        launch(group);
    } else {
        if (group->master)
            json_object_set(group->agreed, "master", group->master);
        AUTO_FREE char *text = index == 0 ? json_to_text(group->agreed, 0) : NULL;
        group_exchange(group, READY_TAG, index, count, false, text, text ? strlen(text) : 0);
    }
}

void group_start(struct agent *agent, const struct frame *frame)
{
    json_t *start = frame->head;
    struct group *group = xmalloc(sizeof *group);
    *group = (struct group){
        .agent = agent,
        .start = json_incref(start),
        .trial = json_int_at(start, "trial"),
        .attempt = json_int_at(start, "attempt"),
        .size = json_int_at(start, "size"),
        .local_slots = json_at(start, "local_slots"),
        .port_fd = -1,
        .spare_port_fd = -1,
        .held_at = -1,
        .stop_at = -1,
        .stop_limit = watch_timer(on_stop_limit, group),
        .reaper = watch_timer(destroy, group),
        .progress_timer = watch_timer(send_progress, group),
        .debug_timer = watch_timer(on_debug_timer, group),
        .agreed = json_object(),
        .preparations = 4,
    };
    DL_APPEND(agent->groups, group);
    JSON_EACH(run, json_at(start, "node_sizes"))
        group->node_count += (int)json_integer_value(json_array_get(run, 1));
    group->workers = xcalloc(json_array_size(group->local_slots), sizeof *group->workers);
    JSON_EACH(slot, group->local_slots)
        if (json_int_at(slot, "agent") == agent->id)
            worker_init(&group->workers[group->worker_count++], group, (int)slot_index);
    if (json_at(start, "origin.parent")) {
        AUTO_FREE char *path = checkpoint_path(agent->dir, json_int_at(start, "origin.parent"),
                                               json_text_at(start, "origin.parent_checkpoint"));
        json_object_set_new(json_at(start, "origin"), "path", json_string(path));
    }
    trial_dir_prepare(group);
    group_mpi_prepare(group);
    shelf_prepare(group);
    resume_prepare(group);
    warm_prepare(group);
}
