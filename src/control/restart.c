/* Whether, and when, a trial gets another attempt. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>

/* An attempt that lived past EARLY_S got beyond loading its checkpoint. One that lived past
 * LASTING_S counts as progress even if we saw no checkpoint. */
static const double INSTANT_S = 5, EARLY_S = 600, LASTING_S = 3600;
static const double BACKOFF_FIRST_S = 0.05, BACKOFF_MAX_S = 60;

const char CONTROLLER_RERUN_ADVICE[] =
    "running it again from the start could overwrite its work. If the program finds its own "
    "checkpoints, add `resume: self` to the config, or else `resume: {from: GLOB, args: [...]}`; "
    "to rerun it regardless, set `max_restarts`";

static bool may_retry(const struct trial *trial, const struct experiment *experiment)
{
    return trial->attempts == 0 || trial->uses_library || experiment->resumes_itself ||
           (experiment->max_restarts_given && experiment->max_restarts > 0);
}

/* A search's trial can start over in an empty directory. */
bool controller_may_rerun(const struct trial *trial, const struct experiment *experiment)
{
    return may_retry(trial, experiment) || experiment->is_search;
}

bool restart_may_move(const struct controller *controller, const struct trial *trial)
{
    return controller_may_rerun(trial, controller->experiment) ||
           json_true_at(controller->state->sizes, "reruns");
}

void restart_on_policy(struct controller *controller, struct job *job, const json_t *event)
{
    const char *host = host_of(controller, json_int_at(event, "agent"));
    const char *name = json_text_at(event, "name");
    if (json_text_is(event, "action", "exclude_node")) {
        if (json_object_get(job->trial->avoided, host))
            return;
        emit_record(controller, "node_excluded",
                    json_pack("{si ss}", "trial", job->id, "host", host));
        emit_say(controller, "trial %d will avoid %s: its output matched the log policy %s",
                 job->id, host, name);
    } else if (json_text_is(event, "action", "cancel_retries")) {
        free(job->cancelling_policy);
        job->cancelling_policy = xstrdup(name);
    } else {
        emit_say(controller, "trial %d: the output on %s matched the log policy %s", job->id, host,
                 name);
    }
}

bool restart_has_progressed(const struct controller *controller, const struct job *job)
{
    bool saves_unseen = json_text_is(controller->experiment->config, "resume", "self");
    return job->progressed ||
           controller->now_s - job->started_s > (saves_unseen ? EARLY_S : LASTING_S);
}

static double back_off(const struct controller *controller, struct job *job)
{
    /* A kill from outside says nothing about the next attempt. */
    bool instant = job->outcome != OUTCOME_FAILED_FIRST && !job->progressed &&
                   controller->now_s - job->started_s < INSTANT_S;
    job->instant_failures = instant ? job->instant_failures + 1 : 0;
    return job->instant_failures < 2
               ? 0
               : fmin(ldexp(BACKOFF_FIRST_S, job->instant_failures - 2), BACKOFF_MAX_S);
}

void restart_judge_failure(struct controller *controller, struct job *job)
{
    const struct experiment *experiment = controller->experiment;
    AUTO_FREE char *what = verdict_describe(job->failure);
    int used = restart_has_progressed(controller, job) ? 0 : job->trial->budget_used;
    job->failed_early =
        job->outcome == OUTCOME_FAILED && controller->now_s - job->started_s < EARLY_S;
    job->ending = job->outcome == OUTCOME_INVALID ? PHASE_INVALID : PHASE_FAILED;
    if (job->outcome == OUTCOME_INVALID) {
        emit_say(controller, "trial %d has invalid hyperparameters: %s", job->id,
                 json_text_at(job->failure, "reason"));
    } else if (job->outcome == OUTCOME_BAD_INPUT || experiment->max_restarts == 0 ||
               (experiment->is_search && !may_retry(job->trial, experiment))) {
        emit_say(controller, "trial %d failed: %s", job->id, what);
    } else if (job->cancelling_policy) {
        emit_say(controller, "trial %d failed: %s\nIt is not restarted, by the log policy %s.",
                 job->id, what, job->cancelling_policy);
    } else if (!may_retry(job->trial, experiment)) {
        emit_say(controller, "trial %d failed: %s\nIt is not restarted: %s.", job->id, what,
                 CONTROLLER_RERUN_ADVICE);
    } else if (used >= experiment->max_restarts) {
        emit_say(controller,
                 "trial %d failed: %s\nIt has used up max_restarts (%d) without progress.", job->id,
                 what, experiment->max_restarts);
    } else {
        double pause_s = back_off(controller, job);
        AUTO_FREE char *when = pause_s >= 1 ? xformat(", in %.0f s", pause_s) : xstrdup("");
        emit_say(controller, "trial %d restarts (%d of %d%s): %s", job->id, used + 1,
                 experiment->max_restarts, when, what);
        job->start_after_s = controller->now_s + pause_s;
        job->ending = PHASE_PENDING;
    }
}

void restart_judge_interruption(struct controller *controller, struct job *job)
{
    if (controller->stop_reason || job->withdrawn || job->unstarted ||
        restart_may_move(controller, job->trial))
        return;
    AUTO_FREE char *reason =
        xformat("%s. Trial %d is not restarted: %s",
                controller->last_loss ? controller->last_loss : "an interruption", job->id,
                CONTROLLER_RERUN_ADVICE);
    stop_run(controller, reason, STOP_LOST);
}
