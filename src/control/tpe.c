/* The tree-structured Parzen estimator. It draws candidates near the best trials, and takes the one
 * that is likeliest among those relative to the rest. All axes are modelled jointly, in [0, 1]. */
#include "config/axes.h"
#include "config/space.h"
#include "control/searcher.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>

enum { STARTUP_TRIALS = 10, CANDIDATES = 24, GOOD_MAX = 25, RECENT_MAX = 500 };
static const double GOOD_SHARE = 0.1, WIDTH_MIN = 0.01, WIDTH_MAX = 0.2;

struct observation {
    const struct trial *trial;
    size_t reach; /* under halving, a later rung outranks any score at an earlier one */
    double loss;
};

/* A mixture of a kernel at each point, and one flat one. */
struct density {
    const double *points;
    const double *widths;
    size_t count;
    bool ranked; /* the earlier points, which are the better, weigh more */
};

struct model {
    json_t *axes;
    size_t dimensions;
    size_t *choices; /* of each axis; 0 for a number */
    struct density good, rest;
};

static int best_first(const void *left, const void *right)
{
    const struct observation *a = left;
    const struct observation *b = right;
    if (a->reach != b->reach)
        return a->reach > b->reach ? -1 : 1;
    return a->loss < b->loss ? -1 : a->loss > b->loss ? 1 : a->trial->id - b->trial->id;
}

/* Trials that are still running count as bad, which keeps concurrent ones apart. */
static size_t observe(const struct controller *controller, struct observation *observations,
                      size_t *scored)
{
    const struct run_state *state = controller->state;
    const struct trial *best = controller->search.best;
    size_t count = 0;
    for (int id = state->trial_count; id > 0 && count < RECENT_MAX;
         id -= controller->search.plan.repeats) {
        const struct trial *trial =
            count == RECENT_MAX - 1 && best && best->id < id ? best : state_trial(state, id);
        bool has_ended = trial->phase == PHASE_COMPLETED || trial->phase == PHASE_PAUSED ||
                         trial->ending == PHASE_COMPLETED;
        double loss =
            has_ended ? search_loss(controller, state_point_of(state, trial).mean) : INFINITY;
        size_t rungs_left = (size_t)json_int_at(trial->standing, "rungs") -
                            json_array_size(json_at(trial->standing, "scores"));
        observations[count++] =
            (struct observation){trial, loss < INFINITY ? RUNGS_MAX + 1 - rungs_left : 0, loss};
        *scored += loss < INFINITY;
    }
    qsort(observations, count, sizeof *observations, best_first);
    return count;
}

/* They add up to the count of points. */
static double weight(const struct density *density, size_t index)
{
    return density->ranked ? 2 * (double)(density->count - index) / (double)(density->count + 1)
                           : 1;
}

static void choose_widths(const struct model *model, const struct density *density, size_t total,
                          double *widths)
{
    const double *points = density->points;
    size_t count = density->count;
    double narrowing = density->ranked ? 0.7 : 0.5;
    for (size_t axis = 0; axis < model->dimensions; axis++) {
        double sum = 0;
        double squares = 0;
        for (size_t i = 0; i < count; i++) {
            sum += points[i * model->dimensions + axis];
            squares += pow(points[i * model->dimensions + axis], 2);
        }
        double spread = sqrt(fmax(squares / (double)count - pow(sum / (double)count, 2), 0));
        double by_spread =
            narrowing * spread * pow((double)count, -1.0 / (double)(model->dimensions + 4));
        /* A few points that happen to lie together must not end the exploring. */
        widths[axis] = fmin(fmax(by_spread, fmax(2 / (double)total, WIDTH_MIN)), WIDTH_MAX);
        if (model->choices[axis])
            widths[axis] = fmin(0.5, 2 / sqrt((double)total));
    }
}

static double kernel(const struct model *model, size_t axis, double width, double centre, double at)
{
    double choices = (double)model->choices[axis];
    if (choices > 0)
        return width + (floor(centre * choices) == floor(at * choices) ? (1 - width) * choices : 0);
    /* What falls outside [0, 1] is folded back in. */
    double sum = 0;
    const double images[] = {centre, -centre, 2 - centre};
    for (size_t i = 0; i < COUNT_OF(images); i++)
        sum += exp(-0.5 * pow((at - images[i]) / width, 2));
    return sum / (width * sqrt(2 * M_PI));
}

static double density_at(const struct model *model, const struct density *density, const double *at)
{
    double sum = 1;
    for (size_t i = 0; i < density->count; i++) {
        double product = weight(density, i);
        for (size_t axis = 0; axis < model->dimensions; axis++)
            product *= kernel(model, axis, density->widths[axis],
                              density->points[i * model->dimensions + axis], at[axis]);
        sum += product;
    }
    return sum / (double)(density->count + 1);
}

static void draw(const struct model *model, struct twister *random, double *candidate)
{
    size_t chosen = 0;
    double left = twister_unit(random) * (double)(model->good.count + 1);
    while (chosen < model->good.count && left >= weight(&model->good, chosen))
        left -= weight(&model->good, chosen++);
    for (size_t axis = 0; axis < model->dimensions; axis++) {
        double width = model->good.widths[axis];
        double uniform = twister_unit(random);
        double other = twister_unit(random);
        if (chosen == model->good.count || (model->choices[axis] && other < width)) {
            candidate[axis] = uniform;
            continue;
        }
        double normal = sqrt(-2 * log(1 - uniform)) * cos(2 * M_PI * other);
        double place = model->good.points[chosen * model->dimensions + axis] +
                       (model->choices[axis] ? 0 : width * normal);
        candidate[axis] = fabs(remainder(place, 2));
    }
}

static json_t *best_candidate(struct controller *controller, const struct model *model)
{
    json_t *values = space_sample(controller->experiment->hyperparameters, &controller->random);
    AUTO_FREE double *candidate = xcalloc(model->dimensions, sizeof *candidate);
    double best_ratio = -1;
    for (int i = 0; i < CANDIDATES; i++) {
        draw(model, &controller->random, candidate);
        double ratio =
            density_at(model, &model->good, candidate) / density_at(model, &model->rest, candidate);
        if (!(ratio > best_ratio))
            continue;
        best_ratio = ratio;
        JSON_EACH(axis, model->axes)
            axis_set(axis, values, axis_from_unit(axis, candidate[axis_index]));
    }
    return values;
}

json_t *tpe_propose(struct controller *controller)
{
    struct observation observations[RECENT_MAX];
    size_t scored = 0;
    size_t count = observe(controller, observations, &scored);
    if (scored < STARTUP_TRIALS)
        return NULL;
    json_auto_t *axes = axes_list(controller->experiment->hyperparameters);
    size_t dimensions = json_array_size(axes);
    AUTO_FREE size_t *choices = xcalloc(dimensions, sizeof *choices);
    AUTO_FREE double *points = xcalloc(count * dimensions, sizeof *points);
    AUTO_FREE double *widths = xcalloc(2 * dimensions, sizeof *widths);
    JSON_EACH(axis, axes) {
        choices[axis_index] = axis_choices(axis);
        for (size_t i = 0; i < count; i++)
            points[i * dimensions + axis_index] =
                axis_to_unit(axis, axis_get(axis, observations[i].trial->hparams));
    }
    size_t good = (size_t)fmin(ceil(GOOD_SHARE * (double)scored), GOOD_MAX);
    struct model model = {axes,
                          dimensions,
                          choices,
                          {points, widths, good, true},
                          {points + good * dimensions, widths + dimensions, count - good, false}};
    choose_widths(&model, &model.good, scored, widths);
    choose_widths(&model, &model.rest, scored, widths + dimensions);
    return best_candidate(controller, &model);
}
