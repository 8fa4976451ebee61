/* Which trials are better than others. */
#include "control/state.h"
#include "util/json.h"

#include <math.h>

bool state_is_better(const struct run_state *state, double a, double b)
{
    if (isnan(a) || isnan(b))
        return !isnan(a);
    return json_true_at(state->config, "searcher.smaller_is_better") ? a < b : a > b;
}

double state_score(const struct run_state *state, const struct trial *trial)
{
    return json_text_is(state->config, "searcher.score", "best") ? trial->best_metric
                                                                 : trial->metric;
}

static bool is_ranked(const struct run_state *state, const struct trial *trial)
{
    return trial->phase != PHASE_INVALID && !isnan(state_score(state, trial));
}

struct point state_point_of(const struct run_state *state, const struct trial *trial)
{
    int number = json_int_at(trial->standing, "point");
    int repeats = number ? json_int_at(state->config, "searcher.repeats") : 1;
    struct point point = {.first = number ? (number - 1) * repeats + 1 : trial->id};
    double squares = 0;
    for (const struct trial *repeat;
         point.trials < repeats && (repeat = state_trial(state, point.first + point.trials));
         point.trials++) {
        if (!is_ranked(state, repeat))
            continue;
        double score = state_score(state, repeat);
        double gap = score - point.mean;
        point.mean += gap / ++point.scored;
        squares += gap * (score - point.mean);
    }
    point.mean = point.scored ? point.mean : NAN;
    point.deviation = point.scored > 1 ? sqrt(squares / (point.scored - 1)) : NAN;
    return point;
}

const struct trial *state_best_trial(const struct run_state *state)
{
    /* A point that failed under some seeds does not win by the others. */
    struct point best = {.mean = NAN};
    for (int id = 1; id <= state->trial_count;) {
        struct point point = state_point_of(state, state_trial(state, id));
        if (point.scored > best.scored ||
            (point.scored == best.scored && state_is_better(state, point.mean, best.mean)))
            best = point;
        id += point.trials > 0 ? point.trials : 1;
    }
    const struct trial *winner = NULL;
    for (int id = best.first; id < best.first + best.trials; id++) {
        const struct trial *trial = state_trial(state, id);
        if (is_ranked(state, trial) && state_is_better(state, state_score(state, trial),
                                                       winner ? state_score(state, winner) : NAN))
            winner = trial;
    }
    return winner;
}
