/* dettrain status */
#include "agent/liveness.h"
#include "cli/commands.h"
#include "cli/reading.h"
#include "control/controller.h"
#include "store/own.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>
#include <stdio.h>

static json_t *describe_trial(const struct run_view *view, const struct trial *trial, bool live,
                              const json_t *pulse)
{
    AUTO_FREE char *id = xformat("%d", trial->id);
    AUTO_FREE char *dir = rundir_trial_path(view->dir, trial->id);
    const json_t *recent = json_object_get(json_at(pulse, "trials"), id);
    int64_t steps = trial->steps;
    if (json_int_at(recent, "attempt") == trial->attempts && json_int64_at(recent, "step") > steps)
        steps = json_int64_at(recent, "step");
    enum phase phase = !live && trial->phase <= PHASE_RUNNING ? PHASE_STOPPED : trial->phase;
    const json_t *checkpoint =
        trial_latest_checkpoint(trial) ? trial_latest_checkpoint(trial) : own_newest(trial->own);
    json_t *saved =
        checkpoint ? json_pack("{sO? sf}", "step", json_at(checkpoint, "step"), "age_s",
                               round(fmax(clock_wall_s() - json_double_at(checkpoint, "time"), 0)))
                   : NULL;
    struct point point = state_point_of(view->state, trial);
    json_t *repeats = json_at(trial->standing, "point")
                          ? json_pack("{si so so}", "point", json_int_at(trial->standing, "point"),
                                      "mean", json_from_double(point.mean), "deviation",
                                      json_from_double(point.deviation))
                          : NULL;
    return json_pack(
        "{si so* sO* so so? sO? ss sO? sI sI si so? ss sO?}", "id", trial->id, "repeats", repeats,
        "parent", json_at(trial->standing, "parent"), "slow_ranks",
        json_at(recent, "slow_ranks") ? json_copy(json_at(recent, "slow_ranks")) : json_array(),
        "checkpoint", saved, "code", trial->code, "state", phase_name(phase), "hparams",
        trial->hparams, "seed", (json_int_t)trial->seed, "steps", (json_int_t)steps, "restarts",
        trial->restarts, "metric",
        trial->validated_step < 0 ? NULL : json_from_double(state_score(view->state, trial)), "dir",
        dir, "failure", trial->failure);
}

static json_t *describe_run(const struct run_view *view)
{
    const struct run_state *state = view->state;
    bool ended = liveness_has_ended(state, view->header);
    json_auto_t *pulse = NULL;
    bool live = view->header && !ended && liveness_guess(view->dir, view->header, &pulse);
    enum phase phase = live                           ? PHASE_RUNNING
                       : state->phase > PHASE_RUNNING ? state->phase
                                                      : PHASE_STOPPED;
    const char *reason = live                           ? NULL
                         : state->phase > PHASE_RUNNING ? state->reason
                                                        : "its agents are gone";
    json_t *trials = json_array();
    for (int i = 0; i < state->trial_count; i++)
        json_array_append_new(trials, describe_trial(view, state->trials[i], live, pulse));
    const struct trial *best = state_best_trial(state);
    json_t *set_aside = json_array();
    const char *host;
    json_t *unused;
    json_object_foreach(state->set_aside, host, unused)
        json_array_append_new(set_aside, json_string(host));
    return json_pack("{so sO? ss ss? sO? sO? sO? sI so? so}", "nodes_set_aside", set_aside, "name",
                     json_at(state->config, "name"), "state", phase_name(phase), "reason", reason,
                     "leader", json_at(view->header, "leader.host"), "job",
                     json_at(view->header, "leader.job"), "metric_name",
                     json_at(state->config, "searcher.metric"), "seed", (json_int_t)state->seed,
                     "best_trial", best ? json_integer(best->id) : NULL, "trials", trials);
}

static void print_trial(const json_t *trial)
{
    AUTO_FREE char *metric =
        json_at(trial, "metric") ? xformat("%.6g", json_double_at(trial, "metric")) : xstrdup("-");
    AUTO_FREE char *hparams = json_to_text(json_at(trial, "hparams"), 0);
    AUTO_FREE char *age = json_at(trial, "checkpoint")
                              ? clock_span_text(json_double_at(trial, "checkpoint.age_s"))
                              : xstrdup("-");
    printf("%5d  %-9s  %9lld  %8d  %10s  %15s  ", json_int_at(trial, "id"),
           json_text_at(trial, "state"), (long long)json_int64_at(trial, "steps"),
           json_int_at(trial, "restarts"), age, metric);
    reading_print_text(hparams ? hparams : "");
    if (isfinite(json_double_at(trial, "repeats.deviation")))
        printf("  mean %.6g, deviation %.2g", json_double_at(trial, "repeats.mean"),
               json_double_at(trial, "repeats.deviation"));
    JSON_EACH(rank, json_at(trial, "slow_ranks"))
        printf("\n  Rank %d is slow: the others keep waiting for it.",
               (int)json_integer_value(rank));
    if (json_at(trial, "failure")) {
        AUTO_FREE char *failure = verdict_describe(json_at(trial, "failure"));
        printf("\n  Last failure: %s", say_defuse(failure, true));
    }
    printf("\n");
}

static void print_run(const json_t *run)
{
    AUTO_FREE char *line =
        xformat("%s: %s", json_at(run, "name") ? json_text_at(run, "name") : "run",
                json_text_at(run, "state"));
    if (json_at(run, "reason"))
        xappend(&line, " (%s)", json_text_at(run, "reason"));
    if (json_text_is(run, "state", "running"))
        xappend(&line, ", led by %s", json_text_at(run, "leader"));
    if (json_at(run, "job"))
        xappend(&line, ", job %s", json_text_at(run, "job"));
    if (json_array_size(json_at(run, "trials")) > 1 && json_at(run, "best_trial"))
        xappend(&line, "; the best is trial %d", json_int_at(run, "best_trial"));
    JSON_EACH(host, json_at(run, "nodes_set_aside"))
        xappend(&line, "; %s is set aside", json_string_value(host));
    reading_print_text(line);
    AUTO_FREE char *heading =
        xformat("%5s  %-9s  %9s  %8s  %10s  %15s  hyperparameters", "trial", "state", "steps",
                "restarts", "saved ago", json_text_at(run, "metric_name"));
    printf("\n\n");
    reading_print_text(heading);
    printf("\n");
    JSON_EACH(trial, json_at(run, "trials"))
        print_trial(trial);
}

static int show(const struct run_view *view, const void *as_json, struct error *err)
{
    (void)err;
    json_auto_t *run = describe_run(view);
    if (*(const bool *)as_json)
        reading_print_json(json_incref(run), true);
    else
        print_run(run);
    return STATUS_DONE;
}

int cmd_status(int argc, char **argv)
{
    bool as_json = false;
    const struct cli_option options[] = {
        {"json", 0, NULL, "print one JSON object", .flag = &as_json},
        {0},
    };
    return reading_run(argc, argv, "status DIR", options, show, &as_json);
}
