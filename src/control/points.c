/* single, random and grid: each point is trained in full, as often as searcher.repeats says. */
#include "config/axes.h"
#include "config/space.h"
#include "control/searcher.h"
#include "util/json.h"

/* The same for every point, and never 0, which many programs take for "no seed". */
static uint32_t repeat_seed(const struct controller *controller, int repeat)
{
    struct twister random;
    twister_seed(&random, ~controller->state->seed, (uint64_t)repeat);
    return twister_word(&random) % INT32_MAX + 1;
}

static bool step(struct controller *controller, int spare_points,
                 json_t *(*propose)(struct controller *controller, int point))
{
    const struct search_plan *plan = &controller->search.plan;
    int trials = controller->state->trial_count;
    int point = trials / plan->repeats;
    int repeat = trials % plan->repeats;
    if (repeat == 0 && point >= plan->points + spare_points)
        return false;
    json_t *hparams = repeat ? json_incref(state_trial(controller->state, trials)->hparams)
                             : propose(controller, point);
    bool repeats = json_at(controller->experiment->config, "searcher.repeats");
    search_create(controller, hparams, repeats ? json_pack("{si}", "point", point + 1) : NULL,
                  repeats ? repeat_seed(controller, repeat) : 0);
    return true;
}

static json_t *sampled(struct controller *controller, int point)
{
    (void)point;
    return search_sample(controller);
}

/* The last axis varies fastest, and as in Determined, the points are taken from the end. */
static json_t *on_grid(struct controller *controller, int point)
{
    const json_t *space = controller->experiment->hyperparameters;
    struct twister unused;
    twister_seed(&unused, 0, 0);
    json_t *values = space_sample(space, &unused);
    json_auto_t *axes = axes_list(space);
    int64_t rest = controller->search.plan.points - 1 - point;
    for (size_t i = json_array_size(axes); i-- > 0;) {
        const json_t *axis = json_array_get(axes, i);
        axis_set(axis, values, axis_point(axis, rest % axis_point_count(axis)));
        rest /= axis_point_count(axis);
    }
    return values;
}

static bool step_single(struct controller *controller)
{
    return step(controller, 0, sampled);
}

/* Invalid points are replaced. */
static bool step_random(struct controller *controller)
{
    return step(controller, controller->search.invalid / controller->search.plan.repeats, sampled);
}

static bool step_grid(struct controller *controller)
{
    return step(controller, 0, on_grid);
}

const struct searcher SEARCHER_SINGLE = {.name = "single", .step = step_single};
const struct searcher SEARCHER_RANDOM = {.name = "random", .step = step_random};
const struct searcher SEARCHER_GRID = {.name = "grid", .step = step_grid};
