/* The model's arithmetic on CPUs. */
#include "adam.h"
#include "mlp.h"

#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

/* Each has a row for each record. values[i] is layer i's input, and errors[i] its gradient. */
struct workspace {
    float *values[LAYERS_MAX + 1];
    float *errors[LAYERS_MAX + 1];
};

static int start(void *context, int64_t capacity)
{
    struct mlp *mlp = context;
    struct workspace *work = mlp->workspace = calloc(1, sizeof *work);
    for (int i = 0; i <= mlp->layers; i++) {
        size_t floats = (size_t)capacity * (size_t)mlp->widths[i];
        if (!work || posix_memalign((void **)&work->values[i], 64, 2 * floats * sizeof(float)))
            return dettrain_set_error("a batch does not fit in memory");
        work->errors[i] = work->values[i] + floats;
    }
#ifdef __x86_64__
    /* Adam's averages for idle weights decay into subnormal numbers, which are slow. */
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
    return 0;
}

static void finish(struct mlp *mlp)
{
    struct workspace *work = mlp->workspace;
    for (int i = 0; work && i <= mlp->layers; i++)
        free(work->values[i]);
    free(work);
}

WIDEST_VECTORS static void gather(float *restrict to, const struct dataset *set, int64_t record)
{
    int width = set->width;
    if (set->floats) {
        memcpy(to, set->floats + record * width, (size_t)width * sizeof *to);
        return;
    }
    const uint8_t *bytes = set->bytes + record * width;
    for (int i = 0; i < width; i++)
        to[i] = (float)bytes[i] / UINT8_MAX;
}

WIDEST_VECTORS static void activate(float *restrict values, const float *biases, int64_t rows,
                                    int width, float least)
{
    for (int64_t row = 0; row < rows; row++, values += width)
        for (int i = 0; i < width; i++)
            values[i] = values[i] + biases[i] < least ? least : values[i] + biases[i];
}

static void forward(const struct mlp *mlp, const struct dataset *set,
                    const struct dettrain_batch *batch)
{
    struct workspace *work = mlp->workspace;
    for (int64_t row = 0; row < batch->count; row++)
        gather(work->values[0] + row * set->width, set, batch->records[row]);
    for (int layer = 0; layer < mlp->layers; layer++) {
        int inputs = mlp->widths[layer], outputs = mlp->widths[layer + 1];
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, (int)batch->count, outputs, inputs, 1,
                    work->values[layer], inputs, matrix_of(mlp, layer)->weights, inputs, 0,
                    work->values[layer + 1], outputs);
        activate(work->values[layer + 1], biases_of(mlp, layer)->weights, batch->count, outputs,
                 layer + 1 < mlp->layers ? 0 : -INFINITY);
    }
}

/* Adds each record's first `columns` metrics, and leaves the gradient of the logits. */
static void score(const struct mlp *mlp, const struct dataset *set,
                  const struct dettrain_batch *batch, int columns)
{
    struct workspace *work = mlp->workspace;
    int classes = mlp->widths[mlp->layers];
    for (int64_t row = 0; row < batch->count; row++) {
        const float *logits = work->values[mlp->layers] + row * classes;
        float *errors = work->errors[mlp->layers] + row * classes;
        int label = set->labels[batch->records[row]];
        int guess = 0;
        for (int i = 1; i < classes; i++)
            guess = logits[i] > logits[guess] ? i : guess;
        float total = 0;
        for (int i = 0; i < classes; i++)
            total += errors[i] = expf(logits[i] - logits[guess]);
        for (int i = 0; i < classes; i++)
            errors[i] = (errors[i] / total - (float)(i == label)) * batch->scale;

        double *metrics = batch->metrics + row * columns;
        metrics[METRIC_LOSS] += logf(total) + (logits[guess] - logits[label]);
        if (columns > METRIC_ACCURACY)
            metrics[METRIC_ACCURACY] += guess == label;
    }
}

/* Takes errors back through the ReLU that gave `values`, if any, and sums them for the biases. */
WIDEST_VECTORS static void deactivate(float *restrict errors, const float *values,
                                      float *restrict sums, int64_t rows, int width)
{
    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t row = 0; row < rows; row++, errors += width) {
        for (int i = 0; values && i < width; i++)
            errors[i] = values[row * width + i] > 0 ? errors[i] : 0;
        for (int i = 0; i < width; i++)
            sums[i] += errors[i];
    }
}

static int train(void *context, const struct dettrain_batch *batch)
{
    const struct mlp *mlp = context;
    struct workspace *work = mlp->workspace;
    int rows = (int)batch->count;
    forward(mlp, &mlp->training, batch);
    score(mlp, &mlp->training, batch, 1);
    for (int layer = mlp->layers - 1; layer >= 0; layer--) {
        int inputs = mlp->widths[layer], outputs = mlp->widths[layer + 1];
        const struct dettrain_parameter *matrix = matrix_of(mlp, layer);
        float *errors = work->errors[layer + 1];
        deactivate(errors, layer + 1 < mlp->layers ? work->values[layer + 1] : NULL,
                   biases_of(mlp, layer)->gradients, rows, outputs);
        if (layer > 0)
            cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, inputs, outputs, 1, errors,
                        outputs, matrix->weights, inputs, 0, work->errors[layer], inputs);
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, outputs, inputs, rows, 1, errors,
                    outputs, work->values[layer], inputs, 0, matrix->gradients, inputs);
        if (dettrain_gradients_ready(batch, matrix_index(layer), NULL) < 0)
            return -1;
    }
    return 0;
}

WIDEST_VECTORS static void descend(struct adam adam, size_t count, const float *gradients,
                                   float *restrict weights, float *restrict means,
                                   float *restrict squares)
{
    for (size_t i = 0; i < count; i++)
        adam_step(adam, gradients[i], &weights[i], &means[i], &squares[i]);
}

static int update(void *context, const struct dettrain_update *update)
{
    const struct mlp *mlp = context;
    descend(adam_at(mlp->learning_rate, *update->number), update->count, update->gradients,
            update->weights, update->state[0], update->state[1]);
    return 0;
}

static int validate(void *context, const struct dettrain_batch *batch)
{
    const struct mlp *mlp = context;
    forward(mlp, &mlp->validation, batch);
    score(mlp, &mlp->validation, batch, VALIDATION_METRICS);
    return 0;
}

const struct engine cpu_engine = {start, train, update, validate, finish};
