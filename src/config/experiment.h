/* A checked experiment. Everything here but experiment_load is free of I/O. */
#ifndef CONFIG_EXPERIMENT_H
#define CONFIG_EXPERIMENT_H

#include "util/error.h"

#include <jansson.h>
#include <stdint.h>

/* Pointers point into `config`. */
struct experiment {
    /* The resolved config: Determined's shape, every default filled in, unset keys null, durations
     * in seconds, lengths as {UNIT: N}. */
    json_t *config;

    const char *name;              /* default: the file's name without its extension */
    const json_t *hyperparameters; /* the space: see space.h */
    int64_t seed;                  /* -1 if the user left it to us */
    bool resumes_itself;           /* `resume` is set */
    bool is_search;                /* it may have more than one trial */
    bool max_restarts_given;
    int max_restarts;
    int stop_signal;

    struct {
        const char *name;
        const char *metric; /* default: validation_loss */
        bool smaller_is_better;
        double time_budget_s; /* 0 if unset */
    } searcher;

    struct {
        int slots_per_node, slots_per_trial, min_slots, max_slots, cpus_per_slot; /* 0 if unset */
        const json_t *interfaces; /* names and CIDRs */
    } resources;

    struct {
        int trial_latest, trial_best, experiment_best;
    } keep;

    struct {
        double rendezvous_s, node_s, shutdown_s, collective_s;
        double hang_s, exit_barrier_s; /* 0 if unset */
    } timeouts;
};

/* Reads and checks a YAML file, with each of the NULL-ended `overrides` (KEY=VALUE) applied. */
struct experiment *experiment_load(const char *path, const char *const *overrides,
                                   struct error *err);

/* The same experiment again from its `config`, as another agent sent it. Takes a reference. */
struct experiment *experiment_from_config(json_t *config, struct error *err);

void experiment_destroy(struct experiment *experiment);

/* A new copy of the config without credentials or the values of environment variables: the only
 * form that may be printed or stored. */
json_t *experiment_public_config(const struct experiment *experiment);

struct experiment_changes {
    char *refused; /* the keys that change what is computed, as "a.b, c"; NULL if none. Free it */
    bool extended; /* trials have further to train than before */
};

/* Compares with the public config of the same run's last start. */
struct experiment_changes experiment_compare(const struct experiment *experiment,
                                             const json_t *earlier);

#endif
