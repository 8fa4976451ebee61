/* A classifier of linear layers with ReLUs between them, trained by Adam on the cross-entropy. */
#ifndef MLP_MLP_H
#define MLP_MLP_H

#include "adam.h"
#include "data.h"

#include <dettrain/train.h>

enum { LAYERS_MAX = 1024 };

/* The columns of a batch's metrics: training has the loss alone. */
enum { METRIC_LOSS, METRIC_ACCURACY, VALIDATION_METRICS };

struct mlp {
    struct dataset training, validation;
    int layers;
    int widths[LAYERS_MAX + 1]; /* layer i turns widths[i] values into widths[i + 1] */
    /* Each layer's matrix [outputs][inputs], then its biases. */
    struct dettrain_parameter parameters[2 * LAYERS_MAX];
    struct schedule learning_rate;
    uint64_t random;
    const struct dettrain_info *info;
    void *workspace; /* the engine's */
};

static inline size_t matrix_index(int layer)
{
    return 2 * (size_t)layer;
}

static inline const struct dettrain_parameter *matrix_of(const struct mlp *mlp, int layer)
{
    return &mlp->parameters[matrix_index(layer)];
}

static inline const struct dettrain_parameter *biases_of(const struct mlp *mlp, int layer)
{
    return matrix_of(mlp, layer) + 1;
}

/* The arithmetic on one kind of device: callbacks whose context is the struct mlp. */
struct engine {
    int (*start)(void *mlp, int64_t capacity);
    int (*train)(void *mlp, const struct dettrain_batch *batch);
    int (*update)(void *mlp, const struct dettrain_update *update);
    int (*validate)(void *mlp, const struct dettrain_batch *batch);
    void (*finish)(struct mlp *mlp);
};

extern const struct engine cpu_engine;

/* In a module of its own, so that nothing else needs CUDA's libraries. */
#define CUDA_ENGINE_MODULE "mlp-cuda.so"
#define CUDA_ENGINE_NAME "cuda_engine"

#endif
