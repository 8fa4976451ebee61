/* A searcher decides which trials there are. It keeps nothing: it reads the run's state. */
#ifndef CONTROL_SEARCHER_H
#define CONTROL_SEARCHER_H

#include "config/experiment.h"
#include "control/state.h"
#include "util/twister.h"

struct searcher {
    const char *name;

    /* The hyperparameters of a trial to create now, or NULL. */
    json_t *(*propose)(const struct run_state *state, const struct experiment *experiment,
                       struct twister *random);

    /* An existing trial's hyperparameters under a changed config, or NULL to keep them. */
    json_t *(*revise)(const struct run_state *state, const struct experiment *experiment);
};

extern const struct searcher SEARCHER_SINGLE;

const struct searcher *searcher_find(const char *name);

#endif
