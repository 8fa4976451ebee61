/* Which checkpoints are removed. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>

/* So that a trial can still continue if its newest turns out to be damaged. */
enum { UNFINISHED_KEEPS = 2 };

/* How many of the trial's good checkpoints outrank `metric`, counting up to `enough`. The first
 * `earlier` of them win a tie. */
static int count_better(const struct run_state *state, const struct trial *trial, double metric,
                        size_t earlier, int enough)
{
    int count = 0;
    JSON_EACH(other, trial->checkpoints) {
        double theirs = json_double_at(other, "metric");
        if (count < enough && !json_true_at(other, "damaged"))
            count += other_index < earlier ? !state_is_better(state, metric, theirs)
                                           : state_is_better(state, theirs, metric);
    }
    return count;
}

static bool is_among_best(const struct controller *controller, const struct trial *trial,
                          size_t index)
{
    const struct run_state *state = controller->state;
    double metric = json_double_at(json_array_get(trial->checkpoints, index), "metric");
    int of_trial = controller->experiment->keep.trial_best;
    int of_run = controller->experiment->keep.experiment_best;
    if (isnan(metric))
        return false;
    if (count_better(state, trial, metric, index, of_trial) < of_trial)
        return true;
    int better = 0;
    for (int id = 1; id <= state->trial_count && better < of_run; id++) {
        size_t earlier = id == trial->id ? index : id < trial->id ? SIZE_MAX : 0;
        better += count_better(state, state_trial(state, id), metric, earlier, of_run);
    }
    if (better < of_run)
        agent_set_add(controller->best_keepers, trial->id);
    return better < of_run;
}

static bool awaits_validation(const struct trial *trial, const json_t *checkpoint)
{
    int64_t step = json_int64_at(checkpoint, "step");
    return trial->phase <= PHASE_RUNNING && !json_at(checkpoint, "metric") &&
           step > trial->validated_step && step >= trial->steps - trial->validation_lag;
}

/* A clone that was stopped or has failed may yet be reopened. */
static bool is_an_origin(const struct controller *controller, const struct trial *trial,
                         const json_t *checkpoint)
{
    bool has_clones = json_at(controller->experiment->config, "searcher.population_size");
    for (int id = trial->id + 1; has_clones && id <= controller->state->trial_count; id++) {
        const struct trial *clone = state_trial(controller->state, id);
        if (clone->phase != PHASE_COMPLETED && !trial_latest_checkpoint(clone) &&
            json_int_at(clone->standing, "parent") == trial->id &&
            json_text_is(checkpoint, "name", json_text_at(clone->standing, "parent_checkpoint")))
            return true;
    }
    return false;
}

static void thin_out(struct controller *controller, struct trial *trial)
{
    int latest = controller->experiment->keep.trial_latest;
    agent_set_remove(controller->best_keepers, trial->id);
    if (trial->phase != PHASE_COMPLETED && latest < UNFINISHED_KEEPS)
        latest = UNFINISHED_KEEPS;
    for (size_t index = json_array_size(trial->checkpoints); index-- > 0;) {
        const json_t *checkpoint = json_array_get(trial->checkpoints, index);
        /* One that awaits its upload does not count yet, so the object store never has too few. */
        if (json_true_at(checkpoint, "damaged") || uploads_is_pending(controller, checkpoint) ||
            latest-- > 0 || awaits_validation(trial, checkpoint) ||
            is_an_origin(controller, trial, checkpoint) || is_among_best(controller, trial, index))
            continue;
        json_t *which =
            json_pack("{si sO}", "trial", trial->id, "name", json_at(checkpoint, "name"));
        emit_record(controller, "checkpoint_removed", json_copy(which));
        emit_command(controller, "remove", which);
    }
}

void retention_apply(struct controller *controller, struct trial *trial)
{
    /* This trial's checkpoints may have displaced theirs. */
    json_auto_t *others = json_copy(controller->best_keepers);
    const char *key;
    json_t *id;
    thin_out(controller, trial);
    json_object_foreach(others, key, id)
        thin_out(controller, state_trial(controller->state, (int)json_integer_value(id)));
    struct trial *parent = state_trial(controller->state, json_int_at(trial->standing, "parent"));
    if (parent)
        thin_out(controller, parent);
}
