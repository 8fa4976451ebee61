/* One trial, with any ranges sampled. */
#include "config/space.h"
#include "control/searcher.h"

static json_t *propose(const struct run_state *state, const struct experiment *experiment,
                       struct twister *random)
{
    return state->trial_count ? NULL : space_sample(experiment->hyperparameters, random);
}

static json_t *revise(const struct run_state *state, const struct experiment *experiment)
{
    struct twister random;
    twister_seed(&random, state->seed, 0);
    return space_sample(experiment->hyperparameters, &random);
}

const struct searcher SEARCHER_SINGLE = {.name = "single", .propose = propose, .revise = revise};
