/* What the journal adds up to. Only state_apply changes it, so the controller, a resumed run and
 * `dettrain status` cannot disagree. dettrain-run(5) lists the records. */
#ifndef CONTROL_STATE_H
#define CONTROL_STATE_H

#include "util/error.h"

#include <jansson.h>
#include <stdint.h>

/* A run is never PENDING once it has been opened, and never INVALID or PAUSED. */
enum phase {
    PHASE_PENDING,
    PHASE_RUNNING,
    PHASE_COMPLETED,
    PHASE_FAILED,
    PHASE_STOPPED,
    PHASE_INVALID,
    PHASE_PAUSED, /* at a rung or after a round, until its searcher says more */
};

const char *phase_name(enum phase phase);

/* Why a run was stopped. A later cause replaces an earlier one. */
enum stop_cause {
    STOP_NONE,
    STOP_SIGNAL,  /* only Slurm can say whether it means the job to go on */
    STOP_WARNING, /* of the job's end, by signal or by our own clock */
    STOP_LOST,    /* too few slots are left */
    STOP_USER,
    STOP_FAILURE,
};

const char *stop_cause_name(enum stop_cause cause);
enum stop_cause stop_cause_in(const json_t *object);

struct trial {
    int id;
    enum phase phase;
    json_t *hparams;
    uint32_t seed;
    bool uses_library;
    json_t *standing; /* its searcher's decisions: see searcher.h. Or NULL */

    int attempts;
    int restarts;
    int budget_used;   /* restarts that count against max_restarts */
    json_t *slots;     /* of the running attempt: indices into the run's slots, in rank order */
    int size;          /* how many that was, last time */
    json_t *avoided;   /* hosts, as keys; or NULL */
    enum phase ending; /* how it ends once `last_save` is committed; PENDING if it goes on */
    int64_t last_save, committed_save;
    int64_t origin_step; /* that its last attempt began after; -1 if none */
    json_t *failure;     /* the last one: {rank, host, reason}, or NULL */
    json_t *rollbacks;   /* [attempt, step]: it began after that step; both ascend */
    json_t *checkpoints; /* {name, step, time, metric, damaged, uploaded}, oldest first */
    json_t *own;         /* the ledger of the program's own checkpoints, or NULL */
    json_t *code;        /* of the last attempt: {commit, changes, interpreter}, or NULL */

    int64_t steps;
    int64_t validation_lag; /* the most steps by which a validation has trailed the training */
    int64_t validated_step; /* -1 if none */
    double metric;          /* of that validation */
    double best_metric;
};

struct run_state {
    enum phase phase;
    char *reason;      /* why it is stopping or has ended, or NULL */
    json_t *config;    /* the public form; NULL before the first start */
    char *id;          /* unique; NULL before the first start */
    int opened;        /* the epoch in which it was last opened */
    int epoch, leader; /* of the agent that last led it */
    json_t *sizes;     /* {least, most, reruns}: of a trial, once the first agents have joined */
    json_t *set_aside; /* hosts, as keys; or NULL */
    enum stop_cause stop_cause;
    double clock_s, spent_s; /* the time of the last record, and how long it had run by then */
    bool gained;             /* a checkpoint or a trial, since it was last opened */
    int barren_starts;       /* in a row before this one, that gained nothing */
    uint32_t seed;
    uint64_t random_drawn;
    json_t
        *agents; /* {host, node, slots: [{cpus, gpu}], lost...}; a slot's index counts across all */
    struct trial **trials;
    int trial_count;
};

struct run_state *state_create(void);
void state_destroy(struct run_state *state);

/* Applies a record or a snapshot. `state` is a struct run_state, in the shape of a journal visitor.
 */
int state_apply(void *state, const json_t *record, struct error *err);

/* Shares nothing that later records change. */
json_t *state_snapshot(const struct run_state *state);

/* NULL if there is none. */
struct trial *state_trial(const struct run_state *state, int id);

/* Whether `a` is a better value of the searcher's metric than `b`. NaN is the worst. */
bool state_is_better(const struct run_state *state, double a, double b);

/* What ranks the trial, by searcher.score. NaN if it has none. */
double state_score(const struct run_state *state, const struct trial *trial);

/* The trials with the same hyperparameters as one, under searcher.repeats; else just that one. */
struct point {
    int first, trials, scored;
    double mean, deviation;
};

struct point state_point_of(const struct run_state *state, const struct trial *trial);

/* The best of the best point. NULL if none has a score. */
const struct trial *state_best_trial(const struct run_state *state);

/* The caller frees it. */
char *state_checkpoint_uuid(const struct run_state *state, const struct trial *trial,
                            const json_t *checkpoint);

/* The newest that is not damaged, or NULL. */
const json_t *trial_latest_checkpoint(const struct trial *trial);

/* The last step of `attempt` that a later attempt did not train again. */
int64_t trial_kept_through(const struct trial *trial, int attempt);

#endif
