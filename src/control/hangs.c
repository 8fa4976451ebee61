/* An attempt that makes no progress has its stacks dumped and compared. It is ended only if the
 * config sets a limit, or one of its processes stays stopped. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/ranges.h"

#include <math.h>
#include <string.h>

/* Without timeouts.hang, this only brings a dump; each further one waits four times as long. */
static const double QUIET_S = 600, QUIET_GROWTH = 4;

void hangs_on_activity(struct controller *controller, struct job *job, const json_t *event)
{
    (void)event;
    job->hang.active_s = controller->now_s;
    job->hang.dumps = 0;
}

void hangs_on_worker_done(struct controller *controller, struct job *job, const json_t *event)
{
    (void)event;
    if (!job->hang.first_done_s)
        job->hang.first_done_s = controller->now_s;
}

static double quiet_deadline_s(const struct controller *controller, const struct job *job)
{
    double limit_s = controller->experiment->timeouts.hang_s;
    return job->hang.active_s +
           (limit_s > 0 ? limit_s : QUIET_S * pow(QUIET_GROWTH, job->hang.dumps));
}

static double exit_deadline_s(const struct controller *controller, const struct job *job)
{
    double limit_s = controller->experiment->timeouts.exit_barrier_s;
    return limit_s > 0 && job->hang.first_done_s ? job->hang.first_done_s + limit_s : INFINITY;
}

double hangs_deadline_s(const struct controller *controller, const struct job *job)
{
    if (!job->agents || job->outcome != OUTCOME_COMPLETED || job->hang.awaited)
        return INFINITY;
    return fmin(quiet_deadline_s(controller, job), exit_deadline_s(controller, job));
}

/* Takes `reason`. */
static void investigate(struct controller *controller, struct job *job, char *reason, bool fatal)
{
    struct hang *hang = &job->hang;
    free(hang->reason);
    hang->reason = reason;
    hang->fatal |= fatal;
    if (hang->awaited)
        return;
    hang->dumps++;
    hang->awaited = json_copy(job->awaited);
    hang->stacks = json_array();
    emit_to(
        controller, job->awaited, "dump",
        json_pack("{si si sb}", "trial", job->id, "attempt", job->trial->attempts, "force", fatal));
}

void hangs_on_stopped(struct controller *controller, struct job *job, const json_t *event)
{
    (void)event;
    if (job->outcome == OUTCOME_COMPLETED)
        investigate(controller, job, xstrdup("a process stays stopped"), true);
}

void hangs_advance(struct controller *controller, struct job *job)
{
    const struct experiment *experiment = controller->experiment;
    if (controller->now_s < hangs_deadline_s(controller, job))
        return;
    if (controller->now_s >= exit_deadline_s(controller, job))
        investigate(controller, job,
                    xformat("still running %g s after another rank ended (timeouts.exit_barrier)",
                            experiment->timeouts.exit_barrier_s),
                    true);
    else
        investigate(controller, job,
                    xformat("no progress for %.0f s%s", controller->now_s - job->hang.active_s,
                            experiment->timeouts.hang_s > 0 ? " (timeouts.hang)" : ""),
                    experiment->timeouts.hang_s > 0);
}

/* Lower is odder: stopped, then not waiting for its peers, then in a place where few others are. */
static size_t commonness(const json_t *stack, const json_t *counts, size_t total)
{
    if (json_true_at(stack, "stopped"))
        return 0;
    return (size_t)json_integer_value(json_object_get(counts, json_text_at(stack, "signature"))) +
           (json_true_at(stack, "in_collective") ? total : 0);
}

/* Returns the odd one, or the first if all are alike, and appends what there is to say. */
static const json_t *find_odd_one(const struct job *job, char **text)
{
    const json_t *stacks = job->hang.stacks;
    size_t total = json_array_size(stacks);
    json_auto_t *counts = json_object();
    JSON_EACH(stack, stacks) {
        const char *signature = json_text_at(stack, "signature");
        json_object_set_new(
            counts, signature,
            json_integer(json_integer_value(json_object_get(counts, signature)) + 1));
    }
    const json_t *odd = json_array_get(stacks, 0);
    const json_t *usual = odd;
    JSON_EACH(stack, stacks) {
        if (commonness(stack, counts, total) < commonness(odd, counts, total))
            odd = stack;
        if (commonness(stack, counts, total) > commonness(usual, counts, total))
            usual = stack;
    }
    if (!odd)
        return NULL;
    if (odd == usual) {
        xappend(text, "; rank %d is in %s%s", json_int_at(odd, "rank"), json_text_at(odd, "where"),
                total > 1 ? ", and none stands out" : "");
        return odd;
    }
    int size = (int)json_array_size(job->trial->slots);
    AUTO_FREE bool *alike = xcalloc((size_t)size, sizeof *alike);
    JSON_EACH(stack, stacks)
        if (stack != odd && json_int_at(stack, "rank") < size)
            alike[json_int_at(stack, "rank")] =
                json_text_is(stack, "signature", json_text_at(usual, "signature"));
    AUTO_FREE char *others = ranges_name("rank", alike, size);
    xappend(text, "; the odd one out is rank %d, %s %s, with %s in %s", json_int_at(odd, "rank"),
            json_true_at(odd, "stopped") ? "stopped in" : "in", json_text_at(odd, "where"), others,
            json_text_at(usual, "where"));
    return odd;
}

void hangs_on_stacks(struct controller *controller, struct job *job, const json_t *event)
{
    struct hang *hang = &job->hang;
    if (!agent_set_remove(hang->awaited, json_int_at(event, "agent")))
        return;
    JSON_EACH(stack, json_at(event, "stacks")) {
        json_t *copy = json_copy(stack);
        json_object_set(copy, "agent", json_at(event, "agent"));
        json_array_append_new(hang->stacks, copy);
    }
    if (json_object_size(hang->awaited) > 0)
        return;
    AUTO_FREE char *text = xstrdup(hang->reason);
    const json_t *odd = find_odd_one(job, &text);
    json_auto_t *failure =
        json_pack("{si so}", "rank", json_int_at(odd, "rank"), "reason", json_from_message(text));
    if (hang->fatal && odd)
        verdict_add(controller, job, OUTCOME_FAILED_FIRST, json_int_at(odd, "agent"), failure);
    else if (odd)
        emit_say(controller, "trial %d: %s. It goes on; timeouts.hang would restart it", job->id,
                 text);
    json_decref(hang->awaited);
    json_decref(hang->stacks);
    hang->awaited = hang->stacks = NULL;
}

void hangs_clear(struct job *job)
{
    json_decref(job->hang.awaited);
    json_decref(job->hang.stacks);
    free(job->hang.reason);
    job->hang = (struct hang){0};
}
