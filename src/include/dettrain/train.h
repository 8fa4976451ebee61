/* libdettrain-train: trains a model that is given as callbacks, on all of a trial's ranks, as the
 * config says. See libdettrain-train(3).
 *
 * The controller owns the weights, the gradients and the optimizer's state, in the memory of the
 * device that the model runs on. Callbacks return 0, or -1 after dettrain_set_error(). On a GPU
 * they queue their work on the stream that they are given, and return without waiting. */
#ifndef DETTRAIN_TRAIN_H
#define DETTRAIN_TRAIN_H

#include <dettrain.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dettrain_parameter {
    const char *name;
    int dims;
    int64_t shape[DETTRAIN_DIMS_MAX];
    /* Set by the controller before the first callback; aligned to 256 bytes. */
    float *weights, *gradients;
};

/* This rank's part of a global batch. A GPU can read `step` and `records` too. */
struct dettrain_batch {
    const int64_t *step; /* the batches trained before this one */
    const int64_t *records;
    int64_t count; /* at least 1 */
    float scale;   /* training: what each record's gradient is to be multiplied by */
    /* A row for each record and a column for each metric. Add to it; only the sums matter. */
    double *metrics;
    void *stream;                     /* a cudaStream_t, or NULL on CPUs */
    struct dettrain_stepper *stepper; /* the controller's */
};

#define DETTRAIN_OPTIMIZER_STATES_MAX 4

/* A stretch of all parameters laid end to end, with zeros between them. It is aligned to 64 bytes,
 * and its count is a multiple of 16. */
struct dettrain_update {
    size_t count;
    float *weights;
    const float *gradients; /* summed over the ranks */
    float *state[DETTRAIN_OPTIMIZER_STATES_MAX];
    const int64_t *number; /* 1 in the trial's first update; in the device's memory */
    void *stream;
};

enum dettrain_device {
    DETTRAIN_CPU,
    DETTRAIN_GPU,
    /* Training steps are recorded as CUDA graphs and replayed, without further calls of `train` and
     * `update`. So only their kernels may read what `step`, `records` and `number` point to. */
    DETTRAIN_GPU_GRAPHS,
};

struct dettrain_model {
    void *context; /* the first argument of each callback */
    enum dettrain_device device;

    struct dettrain_parameter *parameters; /* in the order of the forward pass */
    size_t parameter_count;
    /* Lists of names that end with NULL. An optimizer state is a float per weight, at first 0. */
    const char *const *optimizer_states;
    const char *const *training_metrics;
    const char *const *validation_metrics;

    int64_t training_records, validation_records;
    int64_t global_batch_size;
    int64_t default_epochs; /* used without searcher.max_length; 0 if that must be set */

    /* Optional, and called first: prepares for batches of up to `capacity` records. */
    int (*start)(void *context, int64_t capacity);
    /* Writes a parameter's first values to host memory that holds zeros. Called on rank 0, for each
     * parameter in turn, unless the trial resumes. */
    int (*initialize)(void *context, size_t parameter, float *values);
    /* The forward and backward pass: overwrites every parameter's gradients. */
    int (*train)(void *context, const struct dettrain_batch *batch);
    /* The optimizer's step, which must treat each weight on its own. */
    int (*update)(void *context, const struct dettrain_update *update);
    int (*validate)(void *context, const struct dettrain_batch *batch);
};

/* Collective, and for use once in a process. Returns 0 when the trial is complete, or has saved
 * after a request to stop. Otherwise it calls dettrain_give_up() and returns -1. Then exit. */
int dettrain_train(struct dettrain *run, const struct dettrain_model *model);

/* Optional, within `train`: once the work on `stream` is done, the parameters from this index on
 * have their gradients, and their weights are no longer read. The controller then reduces and
 * updates them without waiting for the rest of the backward pass. */
int dettrain_gradients_ready(const struct dettrain_batch *batch, size_t parameter, void *stream);

#ifdef __cplusplus
}
#endif

#endif
