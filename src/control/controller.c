/* The run as a whole: opening, creating and ending trials, stopping. */
#include "config/space.h"
#include "config/words.h"
#include "control/internal.h"

#include "util/alloc.h"
#include "util/json.h"

#include <assert.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

static json_t *typed(const char *type, json_t *fields)
{
    assert(fields);
    json_t *object = json_pack("{ss}", "type", type);
    json_object_update_new(object, fields);
    return object;
}

void emit_record(struct controller *controller, const char *type, json_t *fields)
{
    json_t *record = typed(type, fields);
    json_object_set_new(record, "time", json_real(controller->now_s));
    int applied = state_apply(controller->state, record, NULL);
    assert(applied == 0);
    (void)applied;
    json_array_append_new(controller->records, record);
}

void emit_together(struct controller *controller, size_t first)
{
    json_t *parts = json_array();
    while (json_array_size(controller->records) > first) {
        json_array_append(parts, json_array_get(controller->records, first));
        json_array_remove(controller->records, first);
    }
    json_array_append_new(controller->records,
                          json_pack("{ss so}", "type", "together", "records", parts));
}

void emit_command(struct controller *controller, const char *type, json_t *fields)
{
    json_array_append_new(controller->commands, typed(type, fields));
}

void emit_to(struct controller *controller, const json_t *agents, const char *type, json_t *fields)
{
    const char *key;
    json_t *agent;
    json_object_foreach((json_t *)agents, key, agent) {
        json_t *copy = json_copy(fields);
        json_object_set(copy, "to", agent);
        emit_command(controller, type, copy);
    }
    json_decref(fields);
}

void emit_say(struct controller *controller, const char *format, ...)
{
    char text[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    emit_command(controller, "say", json_pack("{so}", "text", json_from_message(text)));
}

struct job *job_add(struct controller *controller, struct trial *trial)
{
    struct job *job = xmalloc(sizeof *job);
    *job = (struct job){.id = trial->id, .trial = trial, .holders = json_object()};
    HASH_ADD_INT(controller->jobs, id, job);
    return job;
}

static void remove_job(struct controller *controller, struct job *job)
{
    HASH_DEL(controller->jobs, job);
    saves_free(job);
    attempt_clear(job);
    json_decref(job->holders);
    json_decref(job->last_slots);
    free(job);
}

/* The last attempt has ended for good, and only the trial's end is missing from the journal. */
static bool has_only_to_end(const struct trial *trial)
{
    return trial->phase == PHASE_PENDING && trial->ending != PHASE_PENDING &&
           (trial->ending == PHASE_FAILED || trial->ending == PHASE_INVALID ||
            trial->committed_save >= trial->last_save);
}

static void begin(struct controller *controller, const json_t *event)
{
    twister_seed(&controller->random, controller->state->seed, controller->state->random_drawn);
    controller->source = json_incref(json_at(event, "source"));
    uploads_open(controller);
    search_open(controller);
    for (int id = 1;
         id <= controller->state->trial_count && controller->experiment->keep.experiment_best; id++)
        if (json_array_size(state_trial(controller->state, id)->checkpoints))
            agent_set_add(controller->best_keepers, id);
}

/* A search goes on from where it was, unless it failed: then the user has probably mended
 * something. */
static bool reopens(const struct controller *controller, const struct trial *trial,
                    enum phase phase, struct experiment_changes changes)
{
    if (phase <= PHASE_RUNNING || phase == PHASE_STOPPED)
        return true;
    if (!controller->experiment->is_search)
        return phase == PHASE_FAILED || changes.refused || changes.extended;
    bool fruitless =
        phase == PHASE_FAILED || (phase == PHASE_COMPLETED && trial->validated_step < 0);
    return (controller->state->phase == PHASE_FAILED && fruitless) ||
           (phase == PHASE_COMPLETED && changes.extended);
}

static void on_open(struct controller *controller, const json_t *event)
{
    struct run_state *state = controller->state;
    const struct experiment *experiment = controller->experiment;
    struct experiment_changes changes = {0};
    if (state->config)
        changes = experiment_compare(experiment, state->config);
    int64_t seed = experiment->seed >= 0 ? experiment->seed
                   : state->config       ? state->seed
                                         : json_int64_at(event, "seed");
    controller->adds_nothing = state->config && state->phase == PHASE_COMPLETED;
    /* Trials first: after a crash between these records the config still shows what changed. */
    for (int id = 1; id <= state->trial_count; id++) {
        struct trial *trial = state_trial(state, id);
        enum phase phase = has_only_to_end(trial) ? trial->ending : trial->phase;
        if (!reopens(controller, trial, phase, changes)) {
            if (phase != trial->phase)
                job_add(controller, trial)->ending = phase;
            continue;
        }
        twister_seed(&controller->random, (uint32_t)seed, 0);
        json_t *hparams = changes.refused && !experiment->is_search
                              ? space_sample(experiment->hyperparameters, &controller->random)
                              : NULL;
        emit_record(controller, "trial_reopened",
                    json_pack("{si sb so*}", "trial", id, "opening", true, "hparams", hparams));
        job_add(controller, trial);
    }
    free(changes.refused);
    emit_record(controller, "run_opened",
                json_pack("{sO* si sI so}", "id", state->id ? NULL : json_at(event, "id"), "epoch",
                          json_int_at(event, "epoch"), "seed", (json_int_t)seed, "config",
                          experiment_public_config(experiment)));
    begin(controller, event);
}

static void on_take_over(struct controller *controller, const json_t *event)
{
    struct run_state *state = controller->state;
    emit_record(controller, "leader_changed",
                json_pack("{si si}", "epoch", json_int_at(event, "epoch"), "leader",
                          json_int_at(event, "leader")));
    begin(controller, event);
    agents_take_over(controller);
    for (int id = 1; id <= state->trial_count; id++) {
        struct trial *trial = state_trial(state, id);
        if (trial->phase > PHASE_RUNNING)
            continue;
        struct job *job = job_add(controller, trial);
        if (trial->phase == PHASE_RUNNING) {
            attempt_adopt(controller, job);
            job->adopted = true;
        } else if (has_only_to_end(trial)) {
            job->ending = trial->ending;
        }
    }
    JSON_EACH(agent, state->agents)
        for (struct job *job = controller->jobs; job && json_true_at(agent, "lost");
             job = job->hh.next)
            attempt_lose_agent(controller, job, (int)agent_index);
    AUTO_FREE char *reason =
        xstrdup(state->reason ? state->reason : "the leader was lost before the start");
    if (state->stop_cause || !state->sizes)
        stop_run(controller, reason, state->stop_cause ? state->stop_cause : STOP_LOST);
}

static void interrupt_all(struct controller *controller, bool at_once)
{
    for (struct job *job = controller->jobs; job; job = job->hh.next)
        attempt_interrupt(controller, job, at_once);
}

void stop_run(struct controller *controller, const char *reason, enum stop_cause cause)
{
    if (cause <= controller->stop_cause)
        return;
    bool first = !controller->stop_reason;
    free(controller->stop_reason);
    controller->stop_reason = xstrdup(reason);
    controller->stop_cause = cause;
    emit_record(
        controller, "stop_requested",
        json_pack("{so ss}", "reason", json_from_message(reason), "cause", stop_cause_name(cause)));
    if (first)
        interrupt_all(controller, false);
}

static void on_stop(struct controller *controller, const json_t *event)
{
    enum stop_cause cause = stop_cause_in(event) ? stop_cause_in(event) : STOP_SIGNAL;
    if (agents_take_leave(controller, event))
        return;
    if (!controller->stop_reason && cause != STOP_FAILURE)
        emit_say(controller, "stopping: %s", json_text_at(event, "reason"));
    stop_run(controller, json_text_at(event, "reason"), cause);
    if (json_true_at(event, "now"))
        interrupt_all(controller, true);
}

static void on_stop_trial(struct controller *controller, struct job *job, const json_t *event)
{
    (void)event;
    emit_say(controller, "stopping trial %d, as asked", job->id);
    /* A search goes on without it, for good. */
    if (controller->experiment->is_search)
        search_judge(controller, job->trial, json_pack("{sb}", "stopped", true));
    job->withdrawn = true;
    attempt_interrupt(controller, job, false);
}

static void end_trial(struct controller *controller, struct job *job)
{
    emit_record(controller, "trial_ended",
                json_pack("{si ss}", "trial", job->id, "state", phase_name(job->ending)));
    saves_drop_all(controller, job);
    struct trial *trial = job->trial;
    remove_job(controller, job);
    retention_apply(controller, trial);
    search_on_trial_end(controller, trial);
}

static void end_run(struct controller *controller)
{
    const struct run_state *state = controller->state;
    for (int i = 0; i < state->trial_count && !controller->stop_reason; i++)
        if (state->trials[i]->phase == PHASE_PAUSED)
            search_retire(controller, state->trials[i]);
    if (!controller->stop_reason)
        search_give_up_if_hopeless(controller, true);
    bool is_search = controller->experiment->is_search;
    bool work_is_left = controller->stop_reason && (is_search || state->trial_count == 0);
    bool any_completed = false;
    for (int i = 0; i < state->trial_count; i++) {
        any_completed |= state->trials[i]->phase == PHASE_COMPLETED;
        work_is_left |= state->trials[i]->phase == PHASE_STOPPED;
    }
    enum phase phase = any_completed ? PHASE_COMPLETED : PHASE_FAILED;
    if (work_is_left)
        phase = controller->stop_cause == STOP_FAILURE ? PHASE_FAILED : PHASE_STOPPED;
    const char *reason = phase == PHASE_COMPLETED ? NULL : controller->stop_reason;
    if (controller->adds_nothing && phase == PHASE_COMPLETED)
        emit_say(controller, "this run had completed already, so nothing was started");
    emit_record(controller, "run_ended",
                json_pack("{ss ss so*}", "state", phase_name(phase), "cause",
                          stop_cause_name(controller->stop_cause), "reason",
                          reason ? json_from_message(reason) : NULL));
    emit_command(controller, "end",
                 json_pack("{sb si}", "refused", controller->refused, "not_uploaded",
                           (int)json_array_size(controller->uploads.queue)));
}

static void advance_job(struct controller *controller, struct job *job)
{
    if (job->kill_at_s && controller->now_s >= job->kill_at_s)
        attempt_kill(controller, job);
    if (!job->agents && job->ending == PHASE_PENDING &&
        json_true_at(job->trial->standing, "stopped"))
        job->ending = PHASE_COMPLETED;
    if (job->agents) {
        hangs_advance(controller, job);
        attempt_try_grow(controller, job);
    } else if (job->ending == PHASE_PENDING && !controller->stop_reason && !job->withdrawn) {
        attempt_try_start(controller, job);
    }
    saves_advance(controller, job);
    if (!job->agents && job->ending == PHASE_PENDING && (controller->stop_reason || job->withdrawn))
        job->ending = PHASE_STOPPED;
    if (!job->agents && job->ending != PHASE_PENDING && saves_are_durable(job))
        end_trial(controller, job);
}

/* Does whatever the state now allows. Deciding from the state alone, rather than from the event,
 * makes every prefix of the journal a safe place to continue from. */
static void advance(struct controller *controller)
{
    if (!controller->state->sizes && !controller->stop_reason)
        return;
    for (bool again = true; again;) {
        bool was_stopping = controller->stop_reason;
        struct job *job;
        struct job *next;
        HASH_ITER(hh, controller->jobs, job, next)
            advance_job(controller, job);
        again = controller->stop_reason ? !was_stopping : search_step(controller);
    }
    agents_advance(controller);
    uploads_advance(controller);
    if (!controller->jobs && uploads_are_over(controller))
        end_run(controller);
}

static void on_worker_done(struct controller *controller, struct job *job, const json_t *event)
{
    hangs_on_worker_done(controller, job, event);
    saves_on_worker_done(controller, job, event);
}

static const struct {
    const char *type;
    void (*for_run)(struct controller *controller, const json_t *event);
    void (*for_job)(struct controller *controller, struct job *job, const json_t *event);
} EVENTS[] = {
    {"open", .for_run = on_open},
    {"take_over", .for_run = on_take_over},
    {"agents", .for_run = agents_on_joined},
    {"agents_ready", .for_run = agents_on_ready},
    {"rejoin", .for_run = agents_on_rejoin},
    {"agent_lost", .for_run = agents_on_lost},
    {"stop_trial", .for_job = on_stop_trial},
    {"log_policy", .for_job = restart_on_policy},
    {"activity", .for_job = hangs_on_activity},
    {"worker_done", .for_job = on_worker_done},
    {"saving", .for_job = saves_on_saving},
    {"process_stopped", .for_job = hangs_on_stopped},
    {"stacks", .for_job = hangs_on_stacks},
    {"stop", .for_run = on_stop},
    {"uploaded", .for_run = uploads_on_uploaded},
    {"library_used", .for_job = attempt_on_library_used},
    {"validated", .for_job = attempt_on_validated},
    {"checkpoint_damaged", .for_job = attempt_on_damage},
    {"worker_failed", .for_job = verdict_on_failure},
    {"code", .for_job = attempt_on_code},
    {"own_checkpoints", .for_job = attempt_on_own},
    {"stopping", .for_job = attempt_on_stopping},
    {"stop_checks", .for_job = attempt_on_stop_checks},
    {"group_ended", .for_job = attempt_on_group_ended},
    {"saved", .for_job = saves_on_saved},
    {"written", .for_job = saves_on_written},
    {"committed", .for_job = saves_on_committed},
};

static struct job *job_for(const struct controller *controller, const json_t *event)
{
    int id = json_int_at(event, "trial");
    struct job *job;
    HASH_FIND_INT(controller->jobs, &id, job);
    bool stale = job && json_at(event, "attempt") &&
                 (!job->agents || json_int_at(event, "attempt") != job->trial->attempts);
    return stale ? NULL : job;
}

void controller_handle(struct controller *controller, const json_t *event, double now_s,
                       json_t *records, json_t *commands)
{
    if (controller->state->phase != PHASE_RUNNING && !json_text_is(event, "type", "open"))
        return;
    controller->now_s = now_s;
    controller->records = records;
    controller->commands = commands;
    for (size_t i = 0; i < COUNT_OF(EVENTS); i++) {
        if (!json_text_is(event, "type", EVENTS[i].type))
            continue;
        struct job *job = EVENTS[i].for_job ? job_for(controller, event) : NULL;
        if (job)
            EVENTS[i].for_job(controller, job, event);
        else if (EVENTS[i].for_run)
            EVENTS[i].for_run(controller, event);
    }
    advance(controller);
}

bool controller_releases_saves(const json_t *records)
{
    JSON_EACH(record, records)
        if (words_have("checkpoint_committed agent_lost stop_requested",
                       json_text_at(record, "type")))
            return true;
    return false;
}

double controller_wake_time(const struct controller *controller)
{
    double earliest_s =
        controller->uploads.after_s > controller->now_s ? controller->uploads.after_s : INFINITY;
    if (search_deadline_s(controller) > controller->now_s)
        earliest_s = fmin(earliest_s, search_deadline_s(controller));
    for (const struct job *job = controller->jobs; job; job = job->hh.next) {
        const double times_s[] = {job->write_after_s, job->rested_s, job->kill_at_s,
                                  job->start_after_s, hangs_deadline_s(controller, job)};
        for (size_t i = 0; i < COUNT_OF(times_s); i++)
            if (times_s[i] > controller->now_s)
                earliest_s = fmin(earliest_s, times_s[i]);
    }
    return earliest_s;
}

double controller_longest_save_s(const struct controller *controller)
{
    return controller->longest_save_s;
}

struct controller *controller_create(struct run_state *state, const struct experiment *experiment)
{
    struct controller *controller = xcalloc(1, sizeof *controller);
    controller->state = state;
    controller->experiment = experiment;
    controller->best_keepers = json_object();
    controller->uploads.queue = json_array();
    controller->leaving = json_object();
    controller->suspects = json_object();
    return controller;
}

void controller_destroy(struct controller *controller)
{
    if (!controller)
        return;
    while (controller->jobs)
        remove_job(controller, controller->jobs);
    free(controller->stop_reason);
    search_close(controller);
    json_decref(controller->best_keepers);
    free(controller->slots);
    free(controller->first_slots);
    free(controller->last_loss);
    json_decref(controller->leaving);
    json_decref(controller->suspects);
    json_decref(controller->uploads.queue);
    json_decref(controller->source);
    free(controller);
}
