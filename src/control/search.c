/* What all searchers share: room for trials, their tally, the budget, and when to give up. */
#include "config/space.h"
#include "config/words.h"
#include "control/searcher.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <string.h>

enum { HOPELESS_AFTER = 5, INVALID_ALLOWANCE = 50, INVALID_PER_VALID = 10 };

static const struct searcher *const SEARCHERS[] = {&SEARCHER_SINGLE,   &SEARCHER_RANDOM,
                                                   &SEARCHER_GRID,     &SEARCHER_HALVING,
                                                   &SEARCHER_ADAPTIVE, &SEARCHER_PBT};

static void count_trial(struct controller *controller, const struct trial *trial)
{
    struct search *search = &controller->search;
    double score = state_score(controller->state, trial);
    search->invalid += trial->phase == PHASE_INVALID;
    search->failed += trial->phase == PHASE_FAILED;
    search->completed += trial->phase == PHASE_COMPLETED;
    search->any_metric |= trial->validated_step >= 0;
    search->expects_metric |= trial->uses_library;
    if (trial->phase != PHASE_INVALID &&
        state_is_better(controller->state, score,
                        search->best ? state_score(controller->state, search->best) : NAN))
        search->best = trial;
}

void search_open(struct controller *controller)
{
    const struct experiment *experiment = controller->experiment;
    struct search *search = &controller->search;
    search->plan = search_plan(experiment->config);
    search->expects_metric = json_object_size(json_at(experiment->config, "metric_patterns")) ||
                             search->plan.bracket_count ||
                             strcmp(experiment->searcher.metric, "validation_loss") != 0;
    for (size_t i = 0; i < COUNT_OF(SEARCHERS); i++)
        if (strcmp(SEARCHERS[i]->name, experiment->searcher.name) == 0)
            search->searcher = SEARCHERS[i];
    for (int i = 0; i < controller->state->trial_count; i++)
        count_trial(controller, controller->state->trials[i]);
    if (search->searcher->open)
        search->searcher->open(controller);
}

void search_close(struct controller *controller)
{
    if (controller->search.searcher && controller->search.searcher->close)
        controller->search.searcher->close(controller);
}

json_t *search_sample(struct controller *controller)
{
    json_t *proposed = json_text_is(controller->experiment->config, "searcher.sampler", "tpe")
                           ? tpe_propose(controller)
                           : NULL;
    return proposed ? proposed
                    : space_sample(controller->experiment->hyperparameters, &controller->random);
}

double search_loss(const struct controller *controller, double score)
{
    return isnan(score)                                         ? INFINITY
           : controller->experiment->searcher.smaller_is_better ? score
                                                                : -score;
}

void search_create(struct controller *controller, json_t *hparams, json_t *standing, uint32_t seed)
{
    struct twister *random = &controller->random;
    /* Determined draws a UUID here. Skipping as much gives its trial seeds. */
    for (int word = 0; word < 4; word++)
        twister_word(random);
    json_int_t drawn_seed = (json_int_t)twister_up_to(random, INT32_MAX);
    int id = controller->state->trial_count + 1;
    emit_record(controller, "trial_created",
                json_pack("{si so sI sI so*}", "trial", id, "hparams", hparams, "seed",
                          seed ? seed : drawn_seed, "random_drawn", (json_int_t)random->drawn,
                          "standing", standing));
    job_add(controller, state_trial(controller->state, id));
}

void search_judge(struct controller *controller, struct trial *trial, json_t *changes)
{
    json_t *standing = trial->standing ? json_copy(trial->standing) : json_object();
    json_object_update_new(standing, changes);
    emit_record(controller, "trial_judged",
                json_pack("{si so}", "trial", trial->id, "standing", standing));
}

void search_score(struct controller *controller, struct trial *trial, json_t *changes)
{
    json_t *scores = json_at(trial->standing, "scores")
                         ? json_copy(json_at(trial->standing, "scores"))
                         : json_array();
    json_array_append_new(scores, json_from_double(state_score(controller->state, trial)));
    json_object_set_new(changes, "scores", scores);
    search_judge(controller, trial, changes);
}

void search_resume(struct controller *controller, struct trial *trial)
{
    size_t first = json_array_size(controller->records);
    search_judge(controller, trial,
                 json_pack("{si}", "level", json_int_at(trial->standing, "level") + 1));
    emit_record(controller, "trial_reopened", json_pack("{si}", "trial", trial->id));
    emit_together(controller, first);
    job_add(controller, trial);
}

void search_retire(struct controller *controller, struct trial *trial)
{
    emit_record(controller, "trial_ended",
                json_pack("{si ss}", "trial", trial->id, "state", phase_name(PHASE_COMPLETED)));
    count_trial(controller, trial);
    retention_apply(controller, trial);
}

void search_halt(struct controller *controller, struct job *job, int64_t time, int64_t end)
{
    /* A signal could cut short the save that such a program makes at its own end. */
    if (end && !job->trial->uses_library && time <= end)
        return;
    job->halted = true;
    attempt_interrupt(controller, job, false);
}

int64_t search_pause_at(const struct controller *controller, const struct trial *trial)
{
    const struct searcher *searcher = controller->search.searcher;
    return searcher->pause_at ? searcher->pause_at(controller, trial) : 0;
}

/* The config as the trial's workers are to see it: trained to the next pause, validated at rungs.
 */
json_t *search_overrides(const struct controller *controller, const struct trial *trial)
{
    const struct search_plan *plan = &controller->search.plan;
    const json_t *config = controller->experiment->config;
    if (!plan->unit || !words_have("batches records epochs", plan->unit))
        return NULL;
    int64_t pause_at = search_pause_at(controller, trial);
    if (pause_at || (plan->bracket_count && !json_at(config, "searcher.max_length")))
        return json_pack("{s{s{sI}}}", "searcher", "max_length", plan->unit,
                         (json_int_t)(pause_at ? pause_at : plan->length));
    json_t *period = json_at(config, "min_validation_period");
    bool validates = json_integer_value(json_object_iter_value(json_object_iter(period))) > 0;
    for (int i = 0; i < plan->bracket_count && !validates; i++)
        if (plan->brackets[i].rung_count == json_int_at(trial->standing, "rungs"))
            return json_pack("{s{sI}}", "min_validation_period", plan->unit,
                             (json_int_t)plan->brackets[i].rungs[0]);
    return NULL;
}

bool search_hears(const struct job *job)
{
    /* What a program prints on its way out, such as a last evaluation, is not of its length. */
    return !job->halted && !json_true_at(job->trial->standing, "stopped") &&
           (job->trial->uses_library || job->outcome != OUTCOME_INTERRUPTED);
}

void search_on_report(struct controller *controller, struct job *job, const json_t *event)
{
    const struct search *search = &controller->search;
    controller->search.any_metric = true;
    if (!search->searcher->on_report)
        return;
    /* Steps are batches; a length in another unit is told by the share of the trial's total. */
    double time =
        json_at(event, "time") ? json_double_at(event, "time") : json_double_at(event, "step");
    int64_t pause_at = search_pause_at(controller, job->trial);
    if (!json_at(event, "time") && json_int64_at(event, "total") > 0 &&
        words_have("records epochs", search->plan.unit))
        time = time * (double)(pause_at ? pause_at : search->plan.length) /
               json_double_at(event, "total");
    if (isfinite(time))
        search->searcher->on_report(controller, job, (int64_t)fmin(floor(time + 1e-9), 1e18));
}

enum phase search_ending(const struct controller *controller, const struct job *job)
{
    const json_t *standing = job->trial->standing;
    bool reached =
        (int)json_array_size(json_at(standing, "scores")) > json_int_at(standing, "level");
    if (json_true_at(standing, "stopped"))
        return PHASE_COMPLETED;
    if (search_pause_at(controller, job->trial) && reached &&
        (job->outcome == OUTCOME_COMPLETED || (job->halted && !job->killed)))
        return PHASE_PAUSED;
    return job->outcome == OUTCOME_COMPLETED ? PHASE_COMPLETED : PHASE_PENDING;
}

/* Why the search is pointless, or NULL. `at_end` if no more trials will come. */
static char *find_hopelessness(const struct controller *controller, bool at_end)
{
    const struct search *search = &controller->search;
    int ended = search->failed + search->completed;
    if (search->invalid >
        INVALID_ALLOWANCE + INVALID_PER_VALID * (controller->state->trial_count - search->invalid))
        return xformat("%d of %d trials had invalid hyperparameters", search->invalid,
                       controller->state->trial_count);
    if (search->any_metric || ended < (at_end ? 1 : HOPELESS_AFTER))
        return NULL;
    if (!search->completed)
        return xformat("the first %d trials all failed", search->failed);
    if (!search->expects_metric)
        return NULL;
    return xformat("%d trials ended without reporting %s; `dettrain check --log FILE` shows what "
                   "metric_patterns match",
                   search->completed, controller->experiment->searcher.metric);
}

void search_give_up_if_hopeless(struct controller *controller, bool at_end)
{
    AUTO_FREE char *reason =
        controller->experiment->is_search ? find_hopelessness(controller, at_end) : NULL;
    if (reason)
        stop_run(controller, reason, STOP_FAILURE);
}

void search_on_trial_end(struct controller *controller, struct trial *trial)
{
    struct search *search = &controller->search;
    count_trial(controller, trial);
    if (search->searcher->on_trial_end)
        search->searcher->on_trial_end(controller, trial);
    if (!controller->experiment->is_search || trial->phase == PHASE_STOPPED)
        return;
    search_give_up_if_hopeless(controller, false);
    emit_command(
        controller, "tally",
        json_pack(
            "{si si si si si so}", "trial", trial->id, "ended",
            controller->state->trial_count - search->invalid - (int)HASH_COUNT(controller->jobs),
            "failed", search->failed, "planned", search->plan.points * search->plan.repeats, "best",
            search->best ? search->best->id : 0, "score",
            json_from_double(search->best ? state_score(controller->state, search->best) : NAN)));
}

double search_deadline_s(const struct controller *controller)
{
    double budget_s = controller->experiment->searcher.time_budget_s;
    return budget_s > 0 ? controller->state->clock_s + budget_s - controller->state->spent_s
                        : INFINITY;
}

static bool has_room(const struct controller *controller)
{
    const struct search *search = &controller->search;
    int least = json_int_at(controller->state->sizes, "least");
    int active = 0;
    for (const struct job *job = controller->jobs; job; job = job->hh.next) {
        /* One that is about to pause may deserve the room more than a new one. */
        if (!job->agents && (job->ending == PHASE_PENDING || job->ending == PHASE_PAUSED) &&
            controller->now_s >= job->start_after_s)
            return false;
        active += job->ending == PHASE_PENDING;
    }
    return !controller->jobs || (placement_has_room(controller, least) &&
                                 (!search->plan.concurrency || active < search->plan.concurrency));
}

bool search_may_start(const struct controller *controller)
{
    int running = 0;
    int limit = controller->search.plan.concurrency;
    for (const struct job *job = controller->jobs; job && limit; job = job->hh.next)
        running += job->agents != NULL;
    return !limit || running < limit;
}

bool search_step(struct controller *controller)
{
    if (controller->now_s < search_deadline_s(controller))
        return has_room(controller) && controller->search.searcher->step(controller);
    bool any = false;
    for (struct job *job = controller->jobs; job; job = job->hh.next) {
        if (json_true_at(job->trial->standing, "stopped"))
            continue;
        any = true;
        search_judge(controller, job->trial, json_pack("{sb}", "stopped", true));
        search_halt(controller, job, 0, 0);
    }
    if (any)
        emit_say(controller, "searcher.time_budget is used up");
    return any;
}
