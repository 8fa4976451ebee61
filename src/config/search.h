/* The searcher's keys: how they must fit together, and the plan that they make. */
#ifndef CONFIG_SEARCH_H
#define CONFIG_SEARCH_H

#include "config/kinds.h"

enum { RUNGS_MAX = 32, TRIALS_MAX = 10000000 };

kind_resolver kind_divisor;
kind_resolver kind_fraction;
kind_resolver kind_rung_counts;

int search_check(const struct field *root, const json_t *config, struct error *err);

/* One successive halving. */
struct bracket {
    int rung_count, trials;
    int concurrency; /* 0 if only the slots limit it */
    int64_t rungs[RUNGS_MAX];
};

struct search_plan {
    int points;      /* sets of hyperparameters */
    int repeats;     /* trials of each */
    int concurrency; /* 0 if only the slots limit it */
    int64_t length;  /* of a trial, or for pbt, of a round; 0 if left to the program */
    const char *unit;
    double divisor;
    int bracket_count; /* 0 unless it halves; most rungs first */
    struct bracket brackets[RUNGS_MAX];
};

struct search_plan search_plan(const json_t *config);

/* How many of a bracket's trials end at `rung`, if all go as expected. */
int search_expected_at(const struct search_plan *plan, const struct bracket *bracket, int rung);

#endif
