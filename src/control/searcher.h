/* A searcher decides which trials there are, and how far each goes.
 *
 * Its decisions are in each trial's `standing`, which the journal keeps:
 *   point     its set of hyperparameters, from 1, where those are repeated
 *   rungs     its bracket, by the number of rungs that that has
 *   scores    its metric at each rung or round that it has reached
 *   level     how often it has been let go on after a pause
 *   stopped   it is to go no further
 *   parent, parent_checkpoint, born   whose clone it is, and in which round that was made
 * What else a searcher keeps is only an index, which `open` builds again.
 */
#ifndef CONTROL_SEARCHER_H
#define CONTROL_SEARCHER_H

#include "control/internal.h"

struct searcher {
    const char *name;

    /* There is room for more: creates or resumes trials, and returns false if it has none for now.
     */
    bool (*step)(struct controller *controller);

    /* The rest may be NULL. */
    void (*open)(struct controller *controller);
    void (*close)(struct controller *controller);
    /* The trial has reported its metric, `time` far into its length. */
    void (*on_report)(struct controller *controller, struct job *job, int64_t time);
    void (*on_trial_end)(struct controller *controller, struct trial *trial);
    /* Where the trial pauses next; 0 if it does not. */
    int64_t (*pause_at)(const struct controller *controller, const struct trial *trial);
};

extern const struct searcher SEARCHER_SINGLE, SEARCHER_RANDOM, SEARCHER_GRID, SEARCHER_HALVING,
    SEARCHER_ADAPTIVE, SEARCHER_PBT;

/* search.c. These take their JSON; `standing` may be NULL, and `seed` 0 to draw one. */
void search_create(struct controller *controller, json_t *hparams, json_t *standing, uint32_t seed);

/* Adds the trial's present score to its standing, with `changes`. */
void search_score(struct controller *controller, struct trial *trial, json_t *changes);
void search_resume(struct controller *controller, struct trial *trial);

/* The trial has reached `end`, or with 0, is to end early. */
void search_halt(struct controller *controller, struct job *job, int64_t time, int64_t end);
/* New hyperparameters, by searcher.sampler. */
json_t *search_sample(struct controller *controller);
/* A score such that smaller is better, and NaN the worst. */
double search_loss(const struct controller *controller, double score);

/* tpe.c. NULL while there are too few results to go by. */
json_t *tpe_propose(struct controller *controller);

#endif
