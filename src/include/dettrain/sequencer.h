/* Decides when a trial trains, validates, saves and ends. Part of libdettrain; see
 * libdettrain-train(3).
 *
 * It does no I/O: ranks that tell it the same things get the same answers. Ask for the next
 * workload, do it, say what was done, and ask again. */
#ifndef DETTRAIN_SEQUENCER_H
#define DETTRAIN_SEQUENCER_H

#include <dettrain.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What the config cannot know. */
struct dettrain_course {
    int64_t records;           /* in the training set; 0 if unknown */
    int64_t global_batch_size; /* 0 if unknown */
    int64_t default_epochs;    /* used without searcher.max_length; 0 if that must be set */
    bool test;                 /* train one step, validate and save */
};

enum dettrain_workload_kind {
    DETTRAIN_TRAIN,
    DETTRAIN_VALIDATE,
    DETTRAIN_CHECKPOINT,
    DETTRAIN_TERMINATE,
};

struct dettrain_workload {
    enum dettrain_workload_kind kind;
    int64_t step;   /* the batches trained so far */
    int64_t until;  /* TRAIN: the step to reach; then report the training metrics */
    int save_flags; /* CHECKPOINT: for dettrain_save() */
};

struct dettrain_sequencer;

/* `config` is dettrain_config()'s, or NULL for the defaults. NULL if a setting is impossible. */
struct dettrain_sequencer *dettrain_sequencer_create(const struct dettrain_value *config,
                                                     const struct dettrain_course *course);

/* Accepts NULL. */
void dettrain_sequencer_destroy(struct dettrain_sequencer *sequencer);

int64_t dettrain_sequencer_total_steps(const struct dettrain_sequencer *sequencer);

/* The answer stays the same until one of the calls below. */
struct dettrain_workload dettrain_sequencer_next(const struct dettrain_sequencer *sequencer);

/* `step` is the workload's `until`, or less if a stop cut it short. */
void dettrain_sequencer_trained(struct dettrain_sequencer *sequencer, int64_t step);

/* `metric` is the value of searcher.metric, or NaN if there is none. */
void dettrain_sequencer_validated(struct dettrain_sequencer *sequencer, double metric);

void dettrain_sequencer_saved(struct dettrain_sequencer *sequencer);

/* From now on: save what is unsaved, then terminate. */
void dettrain_sequencer_stop(struct dettrain_sequencer *sequencer);

/* The sequencer's state as text, to keep with a save. The caller frees it; NULL on failure. */
char *dettrain_sequencer_note(const struct dettrain_sequencer *sequencer);

/* Goes on from a save. The config may differ from the one that the note was made under. */
int dettrain_sequencer_resume(struct dettrain_sequencer *sequencer, int64_t step, const char *note);

#ifdef __cplusplus
}
#endif

#endif
