/* What the files of the training controller share. */
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "train/backend.h"

#include <dettrain/sequencer.h>
#include <dettrain/shard.h>

/* All parameters lie end to end in one array, as do their gradients and each optimizer state. */
struct layout {
    size_t floats;
    size_t *offsets;      /* of each parameter */
    struct span *buckets; /* what is reduced at once, in the order of the backward pass */
    size_t bucket_count;
    size_t largest_bucket;
};

struct metrics {
    const char *group;
    const char *const *names;
    size_t count;
};

struct trainer {
    struct dettrain *run;
    const struct dettrain_info *info;
    const struct dettrain_model *model;
    struct dettrain_sequencer *sequencer;
    struct backend *backend;
    struct layout layout;

    struct dettrain_shard training_shard, validation_shard;
    int64_t capacity;
    int64_t batches_per_update;
    bool average_batches;
    struct metrics training_metrics, validation_metrics;
    const char *searcher_metric; /* or NULL */
    size_t optimizer_state_count;

    /* In the device's memory. */
    float *state; /* what is saved: the weights, then each optimizer state */
    float *gradients;
    float *aggregated; /* this rank's gradients since the last update, if batches_per_update > 1 */
    double *metric_rows;
};

static inline float *state_array(const struct trainer *trainer, size_t index)
{
    return trainer->state + index * trainer->layout.floats;
}

/* layout.c */
int layout_plan(struct layout *layout, const struct dettrain_model *model);
void layout_clear(struct layout *layout);
/* Without its data. */
struct dettrain_tensor parameter_tensor(const struct dettrain_parameter *parameter);

/* setup.c. On failure, *verdict says whose fault it is. */
int trainer_open(struct trainer *trainer, enum dettrain_verdict *verdict);
void trainer_close(struct trainer *trainer, bool failed);

/* step.c. Each returns the number of records that all ranks have taken, or -1. */
int64_t step_train(struct trainer *trainer, int64_t step);
int64_t step_validate(struct trainer *trainer, int64_t step, int64_t batch);

/* metrics.c */
size_t metrics_row_bytes(const struct trainer *trainer);
int metrics_reset(struct trainer *trainer);
/* Reports the averages over `records`; *watched becomes the searcher's metric if it is there. */
int metrics_report(struct trainer *trainer, const struct metrics *metrics, int64_t step,
                   int64_t records, double *watched);

/* checkpoint.c */
int checkpoint_save(struct trainer *trainer, int64_t step, int flags);
/* Gives all ranks and their sequencers the last save, or the model's first weights. */
int checkpoint_load(struct trainer *trainer, enum dettrain_verdict *verdict);

#endif
