/* Saves on their way from the agents' memory to storage.
 *
 * A save is whole once every agent of its attempt holds its part. One per trial is written at a
 * time: the oldest that must be kept, else the newest. Agents are told which to go on holding, and
 * the newest whole one is always among them. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <utlist.h>

enum { WRITE_TRIES_MAX = 5 };

/* Checkpoints pile up while uploads lag, so periodic ones then get rare. */
enum { UPLOADS_BEHIND = 4 };
static const double PERIOD_WHILE_BEHIND_S = 600;

/* Writing takes cores from training, and a restart reads memory. So once a trial has shown that it
 * saves often, storage rests between its periodic saves. */
enum { WRITES_WITHOUT_REST = 8 };
static const double REST_S = 3;

static struct save *find(const struct job *job, const json_t *event)
{
    struct save *save;
    DL_SEARCH_SCALAR(job->saves, save, number, json_int64_at(event, "save"));
    return save;
}

static void discard(struct job *job, struct save *save)
{
    DL_DELETE(job->saves, save);
    json_decref(save->slots);
    json_decref(save->agents);
    json_decref(save->files);
    free(save->write_error);
    free(save);
}

void saves_free(struct job *job)
{
    while (job->saves)
        discard(job, job->saves);
}

static struct save *newest_whole(const struct job *job)
{
    struct save *newest = NULL;
    for (struct save *save = job->saves; save; save = save->next)
        if (save->stage != SAVE_FILLING)
            newest = save;
    return newest;
}

const struct save *saves_newest_whole(const struct job *job)
{
    return newest_whole(job);
}

bool saves_are_durable(const struct job *job)
{
    for (const struct save *save = job->saves; save; save = save->next)
        if (save->stage != SAVE_DURABLE)
            return false;
    return true;
}

char *save_name(int64_t number, int64_t step)
{
    return xformat("step-%lld-%d.%d", (long long)step, (int)(number >> 32),
                   (int)(number & INT32_MAX));
}

/* Lets go of what is no longer needed, here and in the agents. */
static void prune(struct controller *controller, struct job *job)
{
    const struct save *newest = newest_whole(job);
    json_t *held = json_array();
    struct save *save;
    struct save *next;
    DL_FOREACH_SAFE(job->saves, save, next) {
        bool spent = save->stage == SAVE_DURABLE || (save->stage == SAVE_WHOLE && !save->keep);
        bool abandoned = save->stage == SAVE_FILLING && save->number <= job->settled_through;
        if (abandoned || (spent && save != newest))
            discard(job, save);
        else
            json_array_append_new(held, json_integer(save->number));
    }
    emit_to(controller, job->holders, "hold",
            json_pack("{si sI so}", "trial", job->id, "through", (json_int_t)job->settled_through,
                      "saves", held));
}

void saves_close_attempt(struct controller *controller, struct job *job)
{
    job->settled_through = save_number(job->trial->attempts, INT32_MAX);
    job->most_begun = job->fewest_at_exit = (struct save_count){0};
    if (job->trial->uses_library)
        prune(controller, job);
}

void saves_drop_all(struct controller *controller, struct job *job)
{
    saves_free(job);
    saves_close_attempt(controller, job);
}

static void enter(struct save *save, enum save_stage stage)
{
    save->stage = stage;
    save->answers = 0;
}

static bool is_last_answer(struct save *save)
{
    return ++save->answers == json_object_size(save->agents);
}

/* Scripts often save on rank 0 alone. Such a save would never be whole, nor its memory free. */
static void refuse_lone_save(struct controller *controller, struct job *job)
{
    const struct save_count *saver = &job->most_begun;
    const struct save_count *absent = &job->fewest_at_exit;
    if (!job->agents || job->stopping || job->killed || !absent->known ||
        saver->saves <= absent->saves)
        return;
    json_auto_t *failure = json_pack(
        "{si so}", "rank", saver->rank, "reason",
        json_sprintf("made a save that rank %d ended without; every rank must save", absent->rank));
    verdict_add(controller, job, OUTCOME_BAD_INPUT, saver->agent, failure);
}

static struct save_count count_in(const json_t *event)
{
    return (struct save_count){json_int64_at(event, "saves"), json_int_at(event, "agent"),
                               json_int_at(event, "rank"), json_at(event, "saves")};
}

void saves_on_saving(struct controller *controller, struct job *job, const json_t *event)
{
    if (count_in(event).saves > job->most_begun.saves)
        job->most_begun = count_in(event);
    refuse_lone_save(controller, job);
}

void saves_on_worker_done(struct controller *controller, struct job *job, const json_t *event)
{
    if (!job->fewest_at_exit.known || count_in(event).saves < job->fewest_at_exit.saves)
        job->fewest_at_exit = count_in(event);
    refuse_lone_save(controller, job);
}

void saves_on_saved(struct controller *controller, struct job *job, const json_t *event)
{
    int64_t step = json_int64_at(event, "step");
    if (!job->agents || json_int64_at(event, "save") <= job->settled_through)
        return;
    struct save *save = find(job, event);
    if (!save) {
        save = xmalloc(sizeof *save);
        *save =
            (struct save){.number = json_int64_at(event, "save"),
                          .step = step,
                          .metric = job->trial->validated_step == step ? job->trial->metric : NAN,
                          .slots = json_incref(job->trial->slots),
                          .agents = json_incref(job->agents)};
        DL_APPEND(job->saves, save);
    }
    if (step != save->step) {
        json_auto_t *failure =
            json_pack("{si so}", "rank", json_int_at(event, "rank"), "reason",
                      json_sprintf("saved step %lld while another rank saved step %lld",
                                   (long long)step, (long long)save->step));
        verdict_add(controller, job, OUTCOME_BAD_INPUT, json_int_at(event, "agent"), failure);
        return;
    }
    save->keep |= json_true_at(event, "keep");
    save->needs_storage |= json_true_at(event, "needs_storage");
    if (is_last_answer(save)) {
        /* An earlier leader may have committed it. */
        enter(save, save->number <= job->trial->committed_save ? SAVE_DURABLE : SAVE_WHOLE);

        job->progressed |= step > job->trial->origin_step;
        job->settled_through = save->number;
        prune(controller, job);
    }
}

void saves_advance(struct controller *controller, struct job *job)
{
    struct save *chosen = NULL;
    for (struct save *save = job->saves; save; save = save->next) {
        if (save->stage == SAVE_WRITING || save->stage == SAVE_COMMITTING)
            return;
        if (save->stage == SAVE_WHOLE && !chosen)
            chosen = save;
    }
    if (!chosen || controller->now_s < job->write_after_s)
        return;
    if (!chosen->keep && job->agents &&
        json_array_size(controller->uploads.queue) >= UPLOADS_BEHIND &&
        controller->now_s < job->written_s + PERIOD_WHILE_BEHIND_S)
        return;
    if (!chosen->keep && job->agents && controller->now_s < job->rested_s)
        return;
    job->written_s = controller->now_s;
    job->writes += job->writes < WRITES_WITHOUT_REST;
    if (job->writes == WRITES_WITHOUT_REST)
        job->rested_s = controller->now_s + REST_S;
    enter(chosen, SAVE_WRITING);
    json_decref(chosen->files);
    chosen->files = json_array();
    AUTO_FREE char *name = save_name(chosen->number, chosen->step);
    emit_to(controller, chosen->agents, "write",
            json_pack("{si sI ss}", "trial", job->id, "save", (json_int_t)chosen->number, "name",
                      name));
}

/* Training on with nothing reaching storage would only waste the allocation. */
static void write_failed(struct controller *controller, struct job *job, struct save *save,
                         const char *cause)
{
    AUTO_FREE char *reason = xformat("trial %d: the checkpoint of step %lld is not saved: %s",
                                     job->id, (long long)save->step, cause);
    free(save->write_error);
    save->write_error = NULL;
    if (++job->write_failures < WRITE_TRIES_MAX) {
        double pause_s = ldexp(0.5, job->write_failures - 1);
        emit_say(controller, "%s; trying again in %g s", reason, pause_s);
        job->write_after_s = controller->now_s + pause_s;
        enter(save, SAVE_WHOLE);
        prune(controller, job);
        return;
    }
    stop_run(controller, reason, STOP_FAILURE);
    attempt_interrupt(controller, job, true);
    job->ending = PHASE_STOPPED;
    saves_drop_all(controller, job);
}

void saves_on_written(struct controller *controller, struct job *job, const json_t *event)
{
    struct save *save = find(job, event);
    if (!save || save->stage != SAVE_WRITING)
        return;
    json_array_extend(save->files, json_at(event, "files"));
    if (json_at(event, "error") && !save->write_error)
        save->write_error = xstrdup(json_text_at(event, "error"));
    if (!is_last_answer(save))
        return;
    if (save->write_error) {
        write_failed(controller, job, save, save->write_error);
        return;
    }
    enter(save, SAVE_COMMITTING);
    AUTO_FREE char *name = save_name(save->number, save->step);
    emit_command(controller, "commit",
                 json_pack("{si sI ss s{si sI si so}}", "trial", job->id, "save",
                           (json_int_t)save->number, "name", name, "contents", "trial", job->id,
                           "step", (json_int_t)save->step, "ranks",
                           (int)json_array_size(save->slots), "files", json_copy(save->files)));
}

void saves_on_committed(struct controller *controller, struct job *job, const json_t *event)
{
    struct save *save = find(job, event);
    if (!save || save->stage != SAVE_COMMITTING)
        return;
    if (json_at(event, "error")) {
        write_failed(controller, job, save, json_text_at(event, "error"));
        return;
    }
    AUTO_FREE char *name = save_name(save->number, save->step);
    emit_record(controller, "checkpoint_committed",
                json_pack("{si sI ss sI so*}", "trial", job->id, "save", (json_int_t)save->number,
                          "name", name, "step", (json_int_t)save->step, "metric",
                          isnan(save->metric) ? NULL : json_from_double(save->metric)));
    uploads_add(controller, job->trial, trial_latest_checkpoint(job->trial));
    enter(save, SAVE_DURABLE);
    job->write_failures = 0;
    controller->longest_save_s =
        fmax(controller->longest_save_s, controller->now_s - job->written_s);
    prune(controller, job);
    retention_apply(controller, job->trial);
}

void saves_lose_agent(struct controller *controller, struct job *job, int agent)
{
    struct save *save;
    struct save *next;
    DL_FOREACH_SAFE(job->saves, save, next) {
        if (!agent_set_has(save->agents, agent) || save->stage == SAVE_COMMITTING)
            continue;
        /* A trial whose last save is gone has that stretch to train again. */
        if (save->stage != SAVE_DURABLE &&
            (job->ending == PHASE_COMPLETED || job->ending == PHASE_PAUSED))
            job->ending = PHASE_PENDING;
        if (save->stage != SAVE_DURABLE && save->number > save_number(job->trial->attempts, 0))
            attempt_interrupt(controller, job, true);
        discard(job, save);
    }
}
