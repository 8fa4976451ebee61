#include "agent/scribe.h"

#include "control/controller.h"
#include "control/succession.h"
#include "loop/lane.h"
#include "loop/loop.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"

#include <math.h>

/* What the lane is doing. It does one thing at a time. */
struct batch {
    json_t *records, *commands;
    json_t *snapshot; /* to start a new segment from, or NULL */
    json_t *pulse, *request;
    double began_s;
    bool failed, replaced, wants_roll;
    struct error err;
};

struct scribe {
    struct opened_run *run;
    struct controller *controller;
    struct scribe_hooks hooks;
    json_t *records, *commands; /* for the next batch */
    struct batch batch;
    double pulse_s, confirmed_s;
    bool pulse_is_due, failed;
    struct lane *lane;
    struct watch *flush, *pulse, *wake;
};

static void write_batch(void *context)
{
    struct scribe *scribe = context;
    struct batch *batch = &scribe->batch;
    struct journal *journal = scribe->run->journal;
    if (json_array_size(batch->records))
        batch->failed = journal_commit(journal, batch->records, &batch->err) < 0;
    if (batch->snapshot && !batch->failed)
        batch->failed = journal_roll(journal, batch->snapshot, &batch->err) < 0;
    if (batch->pulse && !batch->failed)
        batch->failed = journal_check_lead(journal, &batch->err) < 0;
    batch->replaced = batch->failed && errno == EEXIST;
    if (batch->pulse && !batch->failed) {
        rundir_write_pulse(scribe->run->dir, batch->pulse, NULL);
        batch->request = rundir_take_request(scribe->run->dir);
    }
    batch->wants_roll = journal_wants_roll(journal);
}

static void carry_out(struct scribe *scribe, json_t *commands)
{
    JSON_EACH(command, commands)
        scribe->hooks.carry_out(scribe->hooks.context, command);
    json_decref(commands);
}

static void batch_done(void *context)
{
    struct scribe *scribe = context;
    struct batch *batch = &scribe->batch;
    json_decref(batch->records);
    json_decref(batch->snapshot);
    json_decref(batch->pulse);
    batch->records = NULL;
    json_auto_t *request = batch->request;
    if (scribe->failed || batch->failed) {
        scribe->failed = true;
        json_decref(batch->commands);
        scribe->hooks.on_failure(scribe->hooks.context, batch->err.text, batch->replaced);
        return;
    }
    scribe->confirmed_s = batch->began_s;
    carry_out(scribe, batch->commands);
    watch_after(scribe->flush, 0);
    if (request && json_int_at(request, "epoch") >= scribe->run->state->opened)
        scribe_submit(scribe, json_pack("{ss si ss ss}", "type",
                                        json_int_at(request, "trial") ? "stop_trial" : "stop",
                                        "trial", json_int_at(request, "trial"), "reason",
                                        "asked by dettrain stop", "cause", "user"));
}

static json_t *take(json_t **array)
{
    json_t *taken = *array;
    *array = json_array();
    return taken;
}

static void flush(void *context)
{
    struct scribe *scribe = context;
    bool busy = !lane_is_idle(scribe->lane);
    bool unrecorded =
        json_array_size(scribe->records) || (busy && json_array_size(scribe->batch.records));
    if (scribe->failed)
        return;
    if (!unrecorded)
        carry_out(scribe, take(&scribe->commands));
    if (busy || (!unrecorded && !scribe->pulse_is_due))
        return;

    json_t *pulse = NULL;
    if (scribe->pulse_is_due)
        pulse = json_pack("{si sf so}", "epoch", scribe->run->state->epoch, "time", clock_wall_s(),
                          "trials", scribe->hooks.progress(scribe->hooks.context));
    scribe->pulse_is_due = false;
    scribe->batch = (struct batch){
        .records = take(&scribe->records),
        .commands = take(&scribe->commands),
        .snapshot = scribe->batch.wants_roll ? state_snapshot(scribe->run->state) : NULL,
        .pulse = pulse,
        .began_s = clock_steady_s(),
    };
    lane_submit(scribe->lane, write_batch, batch_done, scribe);
}

void scribe_submit(struct scribe *scribe, json_t *event)
{
    json_auto_t *owned = event;
    json_auto_t *commands = json_array();
    if (scribe->failed)
        return;
    double now_s = clock_wall_s();
    controller_handle(scribe->controller, owned, now_s, scribe->records, commands);
    bool holds_wait = controller_releases_saves(scribe->records) ||
                      controller_releases_saves(scribe->batch.records);
    JSON_EACH(command, commands) {
        /* Workers may be waiting for the memory that a hold frees, so it seldom waits. */
        if (json_text_is(command, "type", "hold") && !holds_wait)
            scribe->hooks.carry_out(scribe->hooks.context, command);
        else
            json_array_append(scribe->commands, command);
    }
    watch_within(scribe->flush, 0);
    double wake_s = controller_wake_time(scribe->controller);
    if (isfinite(wake_s))
        watch_after(scribe->wake, wake_s - now_s);
}

void scribe_defer(struct scribe *scribe, json_t *command)
{
    json_array_append_new(scribe->commands, command);
}

static void on_wake(void *scribe)
{
    scribe_submit(scribe, json_pack("{ss}", "type", "wake"));
}

static void on_pulse(void *context)
{
    struct scribe *scribe = context;
    if (scribe->run->state->phase != PHASE_RUNNING)
        return;
    scribe->pulse_is_due = true;
    watch_after(scribe->pulse, scribe->pulse_s);
    flush(scribe);
}

struct scribe *scribe_create(struct opened_run *run, const struct experiment *experiment,
                             const struct scribe_hooks *hooks)
{
    struct scribe *scribe = xmalloc(sizeof *scribe);
    *scribe = (struct scribe){.run = run,
                              .controller = controller_create(run->state, experiment),
                              .hooks = *hooks,
                              .pulse_s = succession_pulse_s(experiment->timeouts.node_s),
                              .confirmed_s = clock_steady_s(),
                              .records = json_array(),
                              .commands = json_array(),
                              .lane = lane_create(),
                              .flush = watch_timer(flush, scribe),
                              .pulse = watch_timer(on_pulse, scribe),
                              .wake = watch_timer(on_wake, scribe)};
    lane_on_progress(scribe->lane, hooks->on_idle, hooks->context);
    watch_after(scribe->pulse, scribe->pulse_s);
    return scribe;
}

void scribe_destroy(struct scribe *scribe)
{
    lane_destroy(scribe->lane);
    watch_destroy(scribe->flush);
    watch_destroy(scribe->pulse);
    watch_destroy(scribe->wake);
    controller_destroy(scribe->controller);
    json_decref(scribe->records);
    json_decref(scribe->commands);
    free(scribe);
}

bool scribe_is_idle(const struct scribe *scribe)
{
    return lane_is_idle(scribe->lane);
}

void scribe_halt(struct scribe *scribe)
{
    scribe->failed = true;
    watch_stop(scribe->pulse);
}

double scribe_unconfirmed_s(const struct scribe *scribe)
{
    return clock_steady_s() - scribe->confirmed_s;
}

double scribe_longest_save_s(const struct scribe *scribe)
{
    return controller_longest_save_s(scribe->controller);
}
