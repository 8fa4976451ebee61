/* One attempt of a trial: its start, its stop and its end. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <string.h>
#include <utlist.h>

/* Sets *origin to {step, metric, and a save or a checkpoint}, or to NULL for a start from nothing.
 * Returns false if the attempt must wait for storage. */
static bool find_origin(const struct controller *controller, const struct job *job,
                        const json_t *slots, json_t **origin)
{
    const struct save *save = saves_newest_whole(job);
    const json_t *checkpoint = trial_latest_checkpoint(job->trial);
    *origin = NULL;
    if (save && !save->needs_storage && json_equal(save->slots, slots))
        *origin = json_pack("{sI sI so*}", "save", (json_int_t)save->number, "step",
                            (json_int_t)save->step, "metric",
                            isnan(save->metric) ? NULL : json_from_double(save->metric));
    else if (!saves_are_durable(job))
        return false;
    else if (checkpoint)
        *origin = json_pack("{sO sO sO*}", "checkpoint", json_at(checkpoint, "name"), "step",
                            json_at(checkpoint, "step"), "metric", json_at(checkpoint, "metric"));
    else if (json_at(job->trial->standing, "parent"))
        *origin = json_pack("{sO sO sb si}", "parent", json_at(job->trial->standing, "parent"),
                            "parent_checkpoint", json_at(job->trial->standing, "parent_checkpoint"),
                            "foreign", true, "step", 0);
    else if (controller->source)
        *origin = json_pack("{sO sb si}", "path", controller->source, "foreign", true, "step", 0);
    return true;
}

void attempt_adopt(struct controller *controller, struct job *job)
{
    const json_t *slots = job->trial->slots;
    placement_mark(controller, slots, true);
    job->agents = placement_agents(controller, slots);
    job->awaited = json_copy(job->agents);
    json_decref(job->last_slots);
    job->last_slots = json_incref(job->trial->slots);
    job->halted = false;
    job->killed = job->stopping = job->progressed = job->unstarted = job->adopted = false;
    job->fates = xcalloc(json_array_size(slots), 1);
    job->started_s = job->hang.active_s = controller->now_s;
    job->stop_checks = job->own_checkpoints = 0;
    job->outcome = OUTCOME_COMPLETED;
    job->last_step = job->trial->steps;
    json_object_update(job->holders, job->agents);
}

static void check_fit(struct controller *controller, const struct job *job)
{
    int least = json_int_at(controller->state->sizes, "least");
    int left = placement_count(controller, job->trial, true);
    if (left >= least)
        return;
    AUTO_FREE char *reason = xformat("%s%strial %d needs %d slots, and has %d left to use",
                                     controller->last_loss ? controller->last_loss : "",
                                     controller->last_loss ? "; " : "", job->id, least, left);
    controller->refused =
        !controller->last_loss && !job->trial->avoided && !controller->state->set_aside;
    if (controller->refused)
        xappend(&reason, " under resources.placement and resources.max_slots");
    stop_run(controller, reason, controller->refused ? STOP_FAILURE : STOP_LOST);
}

void attempt_try_start(struct controller *controller, struct job *job)
{
    struct trial *trial = job->trial;
    json_auto_t *slots = controller->now_s < job->start_after_s || !search_may_start(controller)
                             ? NULL
                             : placement_find(controller, job);
    json_auto_t *origin = NULL;
    /* Slots that are busy will come free, so the question can wait for them. */
    if (!slots && !controller->busy_slots)
        check_fit(controller, job);
    if (!slots || !find_origin(controller, job, slots, &origin))
        return;
    bool foreign = json_true_at(origin, "foreign");
    /* Where a program resumes by itself we do not know from which step, so all that it reported
     * stands. */
    bool carries_on =
        controller->experiment->resumes_itself && !trial->uses_library && trial->attempts > 0;
    json_int_t reports_before = carries_on && trial->validated_step > 0 ? trial->validated_step : 0;
    json_auto_t *from_step = carries_on ? json_integer(trial->steps)
                             : foreign  ? NULL
                                        : json_incref(json_at(origin, "step"));
    if (origin && !foreign && !(json_at(trial->standing, "level") && !job->last_slots))
        emit_say(controller, "trial %d continues from step %lld, in %s", trial->id,
                 (long long)json_int64_at(origin, "step"),
                 json_at(origin, "save") ? "memory" : "storage");
    if (trial->size && trial->size != (int)json_array_size(slots))
        emit_say(controller, "trial %d goes from %d slots to %zu", trial->id, trial->size,
                 json_array_size(slots));

    controller->adds_nothing = false;
    emit_record(controller, "attempt_started",
                json_pack("{si si sO sO? sO*}", "trial", trial->id, "attempt", trial->attempts + 1,
                          "slots", slots, "from_step", from_step, "from_metric",
                          json_at(origin, "metric")));
    attempt_adopt(controller, job);
    json_auto_t *common =
        json_pack("{sI so* sb sO* sb si si sO sI si sO?}", "reports_before", reports_before,
                  "overrides", search_overrides(controller, trial), "starts_over",
                  controller->experiment->is_search && trial->attempts > 1 &&
                      !trial->uses_library && !controller->experiment->resumes_itself,
                  "own", trial->own, "failed_early", job->failed_early, "trial", trial->id,
                  "attempt", trial->attempts, "hparams", trial->hparams, "seed",
                  (json_int_t)trial->seed, "restarts", trial->restarts, "origin", origin);
    job->failed_early = false;
    placement_send_starts(controller, slots, common);
}

void attempt_try_grow(struct controller *controller, struct job *job)
{
    if (job->outcome != OUTCOME_COMPLETED || !controller->free_slots || controller->away_slots ||
        job->hang.first_done_s ||
        job->trial->size >= json_int_at(controller->state->sizes, "most") ||
        !restart_may_move(controller, job->trial) ||
        !placement_count(controller, job->trial, false))
        return;
    emit_say(controller, "trial %d stops, to go on with more slots", job->id);
    attempt_interrupt(controller, job, false);
}

static void command_groups(struct controller *controller, const struct job *job, const char *type)
{
    emit_to(controller, job->awaited, type,
            json_pack("{si si}", "trial", job->id, "attempt", job->trial->attempts));
}

void attempt_kill(struct controller *controller, struct job *job)
{
    if (!job->killed)
        command_groups(controller, job, "kill");
    job->killed = true;
}

void attempt_interrupt(struct controller *controller, struct job *job, bool at_once)
{
    if (!job->agents)
        return;
    if (at_once) {
        attempt_kill(controller, job);
    } else if (!job->killed && !job->stopping) {
        job->stopping = true;
        command_groups(controller, job, "stop");
        job->stop_awaited = json_copy(job->awaited);
    }
    if (job->outcome < OUTCOME_INTERRUPTED)
        job->outcome = OUTCOME_INTERRUPTED;
}

/* An earlier leader has told it to. */
void attempt_on_stopping(struct controller *controller, struct job *job, const json_t *event)
{
    (void)event;
    attempt_interrupt(controller, job, false);
}

/* The ranks stop at the first check that none of them has passed. */
void attempt_on_stop_checks(struct controller *controller, struct job *job, const json_t *event)
{
    if (json_int64_at(event, "checks") > job->stop_checks)
        job->stop_checks = json_int64_at(event, "checks");
    if (agent_set_remove(job->stop_awaited, json_int_at(event, "agent")) &&
        json_object_size(job->stop_awaited) == 0)
        emit_to(controller, job->awaited, "stop_at",
                json_pack("{si si sI}", "trial", job->id, "attempt", job->trial->attempts, "check",
                          (json_int_t)job->stop_checks));
}

void attempt_on_own(struct controller *controller, struct job *job, const json_t *event)
{
    const json_t *before = json_at(job->trial->own, "matches");
    const json_t *matches = json_at(event, "ledger.matches");
    const json_t *newest = json_array_get(matches, json_array_size(matches) - 1);
    /* The newest may yet prove torn, but the one before it has been outlived. */
    bool fresh = newest && !json_text_is(newest, "stamp", json_text_at(event, "ledger.used")) &&
                 !json_equal(before, matches);
    job->progressed |= fresh && job->own_checkpoints++ > 0;
    emit_record(controller, "own_checkpoints",
                json_pack("{si sb sO}", "trial", job->id, "fresh", fresh, "ledger",
                          json_at(event, "ledger")));
}

void attempt_on_code(struct controller *controller, struct job *job, const json_t *event)
{
    static const struct {
        const char *key, *what;
    } parts[] = {{"commit", "git commit"},
                 {"changes", "hash of the uncommitted changes"},
                 {"interpreter", "interpreter"}};
    json_t *code = json_at(event, "code");
    for (size_t i = 0; job->trial->code && i < COUNT_OF(parts); i++) {
        const char *before = json_text_at(job->trial->code, parts[i].key);
        const char *now = json_text_at(code, parts[i].key);
        if (strcmp(before, now) != 0)
            emit_say(controller, "trial %d now runs other code: the %s was %s, and is %s", job->id,
                     parts[i].what, *before ? before : "none", *now ? now : "none");
    }
    emit_record(
        controller, "attempt_code",
        json_pack("{si si sO}", "trial", job->id, "attempt", job->trial->attempts, "code", code));
}

static bool has_earlier_checkpoint(const struct trial *trial, const json_t *latest)
{
    JSON_EACH(checkpoint, trial->checkpoints)
        if (checkpoint != latest && !json_true_at(checkpoint, "damaged"))
            return true;
    return false;
}

void attempt_on_damage(struct controller *controller, struct job *job, const json_t *event)
{
    const json_t *checkpoint = trial_latest_checkpoint(job->trial);
    const char *reason = json_text_at(event, "reason");
    if (job->outcome != OUTCOME_COMPLETED)
        return;
    if (has_earlier_checkpoint(job->trial, checkpoint)) {
        emit_say(controller, "trial %d: the checkpoint of step %lld is DAMAGED and set aside: %s",
                 job->id, (long long)json_int64_at(checkpoint, "step"), reason);
        emit_record(controller, "checkpoint_damaged",
                    json_pack("{si sO}", "trial", job->id, "name", json_at(checkpoint, "name")));
        attempt_interrupt(controller, job, true);
        return;
    }
    /* The files may only be elsewhere for now, and training it all again is not ours to decide. */
    json_auto_t *failure = json_pack(
        "{so}", "reason",
        json_sprintf(
            "no checkpoint is usable: %s. Put the files back, or start over in a new run directory",
            reason));
    verdict_add(controller, job, OUTCOME_BAD_INPUT, json_int_at(event, "agent"), failure);
}

void attempt_on_library_used(struct controller *controller, struct job *job, const json_t *event)
{
    (void)event;
    if (!job->trial->uses_library)
        emit_record(controller, "library_used", json_pack("{si}", "trial", job->id));
}

void attempt_on_validated(struct controller *controller, struct job *job, const json_t *event)
{
    int64_t step = json_int64_at(event, "step");
    double metric = json_double_at(event, "metric");
    /* A new leader is told again what the old one may have recorded, and halts what that one did.
     */
    bool known = job->adopted && step <= job->trial->validated_step;
    if (known && step == job->trial->validated_step && search_hears(job))
        search_on_report(controller, job, event);
    if (known || !search_hears(job))
        return;
    size_t first = json_array_size(controller->records);
    bool best = state_is_better(controller->state, metric, job->trial->best_metric);
    emit_record(controller, "validated",
                json_pack("{si sb sI so}", "trial", job->id, "best", best, "step", (json_int_t)step,
                          "metric", json_from_double(metric)));
    struct save *save;
    DL_FOREACH(job->saves, save)
        if (save->step == step)
            save->metric = metric;
    search_on_report(controller, job, event);
    /* So a report that is in the journal has been judged. */
    if (json_array_size(controller->records) > first + 1)
        emit_together(controller, first);
}

void attempt_clear(struct job *job)
{
    json_decref(job->agents);
    json_decref(job->awaited);
    json_decref(job->stop_awaited);
    json_decref(job->failure);
    hangs_clear(job);
    free(job->cancelling_policy);
    job->cancelling_policy = NULL;
    free(job->fates);
    job->fates = NULL;
    job->kill_at_s = 0;
    job->agents = job->awaited = job->stop_awaited = job->failure = NULL;
}

static void end_attempt(struct controller *controller, struct job *job)
{
    bool failed = job->outcome != OUTCOME_COMPLETED && job->outcome != OUTCOME_INTERRUPTED;
    if (failed) {
        verdict_close(job);
        restart_judge_failure(controller, job);
    } else {
        job->ending = search_ending(controller, job);
    }
    agents_judge_node(controller, job);

    const struct save *last_save = saves_newest_whole(job);
    const char *outcome = job->outcome == OUTCOME_INVALID     ? "invalid"
                          : failed                            ? "failed"
                          : job->outcome == OUTCOME_COMPLETED ? "completed"
                                                              : "interrupted";
    placement_mark(controller, job->trial->slots, false);
    emit_record(controller, "attempt_ended",
                json_pack("{si si ss sI sb sb ss sI sO*}", "trial", job->id, "attempt",
                          job->trial->attempts, "outcome", outcome, "step",
                          (json_int_t)job->last_step, "progressed",
                          restart_has_progressed(controller, job), "restart",
                          failed && job->ending == PHASE_PENDING, "state", phase_name(job->ending),
                          "save", (json_int_t)(last_save ? last_save->number : 0), "failure",
                          failed ? job->failure : NULL));
    emit_command(controller, "forget", json_pack("{si}", "trial", job->id));
    attempt_clear(job);
    saves_close_attempt(controller, job);
    if (job->outcome == OUTCOME_INTERRUPTED && job->ending == PHASE_PENDING)
        restart_judge_interruption(controller, job);
}

static void count_ended(struct controller *controller, struct job *job, int agent)
{
    if (agent_set_remove(job->awaited, agent) && json_object_size(job->awaited) == 0)
        end_attempt(controller, job);
}

void attempt_on_group_ended(struct controller *controller, struct job *job, const json_t *event)
{
    if (json_int64_at(event, "step") > job->last_step)
        job->last_step = json_int64_at(event, "step");
    verdict_note_killed(job, json_at(event, "killed"));
    /* By an earlier leader's command, or because its lease lapsed. */
    if (json_true_at(event, "aborted") && job->outcome == OUTCOME_COMPLETED)
        attempt_interrupt(controller, job, true);
    /* Nor can the others then make their last save whole. */
    if (json_true_at(event, "aborted") && job->outcome == OUTCOME_INTERRUPTED &&
        job->trial->uses_library)
        attempt_kill(controller, job);
    hangs_on_stacks(controller, job, event);
    attempt_on_stop_checks(controller, job, event);
    count_ended(controller, job, json_int_at(event, "agent"));
}

void attempt_lose_agent(struct controller *controller, struct job *job, int agent)
{
    agent_set_remove(job->holders, agent);
    if (!agent_set_has(job->awaited, agent))
        return;
    attempt_interrupt(controller, job, true);
    count_ended(controller, job, agent);
}

void attempt_lose_start(struct controller *controller, struct job *job, int agent)
{
    if (!agent_set_has(job->awaited, agent))
        return;
    job->unstarted = true;
    attempt_interrupt(controller, job, true);
    count_ended(controller, job, agent);
}
