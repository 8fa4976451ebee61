/* Population based training. After each round the worst are ended, and the best are cloned with
 * changed hyperparameters. */
#include "config/axes.h"
#include "config/space.h"
#include "control/searcher.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>

static double setting(const struct controller *controller, const char *path, double fallback)
{
    const json_t *value = json_at(json_at(controller->experiment->config, "searcher"), path);
    return value ? json_number_value(value) : fallback;
}

static int64_t pause_at(const struct controller *controller, const struct trial *trial)
{
    return (json_int_at(trial->standing, "level") + 1) * controller->search.plan.length;
}

static void on_report(struct controller *controller, struct job *job, int64_t time)
{
    struct trial *trial = job->trial;
    if (time < pause_at(controller, trial))
        return;
    if ((int)json_array_size(json_at(trial->standing, "scores")) <=
        json_int_at(trial->standing, "level"))
        search_score(controller, trial, json_object());
    search_halt(controller, job, time, pause_at(controller, trial));
}

static int best_first(const void *left, const void *right, void *context)
{
    const struct controller *controller = context;
    const struct trial *a = *(struct trial *const *)left;
    const struct trial *b = *(struct trial *const *)right;
    double a_loss = search_loss(controller, state_score(controller->state, a));
    double b_loss = search_loss(controller, state_score(controller->state, b));
    return a_loss < b_loss ? -1 : a_loss > b_loss ? 1 : a->id - b->id;
}

static json_t *explore(struct controller *controller, const json_t *inherited)
{
    struct twister *random = &controller->random;
    json_t *values = json_deep_copy(inherited);
    json_auto_t *axes = axes_list(controller->experiment->hyperparameters);
    double change = setting(controller, "explore_function.perturb_factor", 0.2);
    JSON_EACH(axis, axes) {
        bool afresh = twister_unit(random) <
                      setting(controller, "explore_function.resample_probability", 0.2);
        double draw = twister_unit(random);
        axis_set(axis, values,
                 afresh ? axis_from_unit(axis, draw)
                        : axis_scale(axis, axis_get(axis, values),
                                     draw < 0.5 ? 1 - change : 1 + change));
    }
    return values;
}

static void add_clone(struct controller *controller, const struct trial *parent, int round)
{
    json_t *standing = json_pack("{si sO si}", "parent", parent->id, "parent_checkpoint",
                                 json_at(trial_latest_checkpoint(parent), "name"), "born", round);
    search_create(controller, explore(controller, parent->hparams), standing, 0);
}

/* Trials that ended early have left gaps, which count as the worst. */
static void begin_round(struct controller *controller, struct trial **ranked, int count, int round)
{
    int population = controller->search.plan.points;
    int replaced =
        (int)floor(setting(controller, "replace_function.truncate_fraction", 0.2) * population);
    int going_on = count < population - replaced ? count : population - replaced;
    size_t first = json_array_size(controller->records);
    for (int i = 0; i < population - going_on; i++)
        add_clone(controller, ranked[i % going_on], round);
    for (int i = 0; i < count; i++) {
        if (i < going_on)
            search_resume(controller, ranked[i]);
        else
            search_retire(controller, ranked[i]);
    }
    emit_together(controller, first);
}

static bool step(struct controller *controller)
{
    const struct run_state *state = controller->state;
    int population = controller->search.plan.points;
    if (state->trial_count < population) {
        search_create(controller, search_sample(controller), NULL, 0);
        return true;
    }
    AUTO_FREE struct trial **ranked = xcalloc((size_t)state->trial_count, sizeof(struct trial *));
    int count = 0;
    for (int i = 0; i < state->trial_count && !controller->jobs; i++)
        if (state->trials[i]->phase == PHASE_PAUSED)
            ranked[count++] = state->trials[i];
    int round = count ? json_int_at(ranked[0]->standing, "born") +
                            json_int_at(ranked[0]->standing, "level") + 1
                      : 0;
    if (count == 0 || round >= setting(controller, "num_rounds", 0))
        return false;
    qsort_r(ranked, (size_t)count, sizeof(struct trial *), best_first, controller);
    for (int i = 0; i < count; i++) {
        if (!trial_latest_checkpoint(ranked[i])) {
            stop_run(
                controller,
                "pbt clones trials from their checkpoints, so they must save through the library",
                STOP_FAILURE);
            return false;
        }
    }
    begin_round(controller, ranked, count, round);
    return true;
}

const struct searcher SEARCHER_PBT = {
    .name = "pbt", .step = step, .on_report = on_report, .pause_at = pause_at};
