/* The model's arithmetic on CPUs. */
#include "mlp.h"
#include "product.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

enum { LINE_FLOATS = 16, PREFETCH_RECORDS = 4 };

/* For each boundary between layers: the values that cross it and their gradient, with a row for
 * each record, and the values again with a column for each, as the forward products like them. */
enum form { VALUES, ERRORS, COLUMNS, FORMS };

struct workspace {
    bool in_tiles;
    float *arrays[LAYERS_MAX + 1][FORMS];
};

/* An odd number of cache lines, so that rows do not crowd into a few of a cache's sets. */
static int stride_for(int columns)
{
    return (howmany(columns, LINE_FLOATS) | 1) * LINE_FLOATS;
}

static struct matrix view(const struct mlp *mlp, int boundary, enum form form, int64_t records)
{
    const struct workspace *work = mlp->workspace;
    int rows = form == COLUMNS ? mlp->widths[boundary] : (int)records;
    int columns = form == COLUMNS ? (int)records : mlp->widths[boundary];
    return (struct matrix){work->arrays[boundary][form], rows, columns, stride_for(columns)};
}

static struct matrix layer_shaped(const struct mlp *mlp, int layer, float *data)
{
    return (struct matrix){data, mlp->widths[layer + 1], mlp->widths[layer], mlp->widths[layer]};
}

static int start(void *context, int64_t capacity)
{
    struct mlp *mlp = context;
    struct workspace *work = mlp->workspace = calloc(1, sizeof *work);
    if (!work)
        return dettrain_set_error("out of memory");
    double largest_matrix = 0;
    for (int layer = 0; layer < mlp->layers; layer++)
        largest_matrix = MAX(largest_matrix, (double)mlp->widths[layer] * mlp->widths[layer + 1]);
    product_limit_threads(largest_matrix * (double)capacity);
    work->in_tiles = product_prefers_tiles();
    for (int i = 0; i <= mlp->layers; i++) {
        for (enum form form = 0; form < FORMS; form++) {
            struct matrix shape = view(mlp, i, form, capacity);
            size_t bytes = (size_t)shape.rows * (size_t)shape.stride * sizeof(float);
            if (!(work->arrays[i][form] = aligned_alloc(LINE_FLOATS * sizeof(float), bytes)))
                return dettrain_set_error("a batch does not fit in memory");
        }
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
        for (enum form form = 0; form < FORMS; form++)
            free(work->arrays[i][form]);
    free(work);
}

/* GCC drops a call of a function that only prefetches. */
__attribute__((always_inline)) static inline void prefetch(const struct dataset *set,
                                                           int64_t record)
{
    size_t size = (size_t)set->width * (set->floats ? sizeof(float) : 1);
    const uint8_t *features = set->floats ? (const uint8_t *)set->floats : set->bytes;
    for (size_t at = 0; at < size; at += LINE_FLOATS * sizeof(float))
        __builtin_prefetch(features + (size_t)record * size + at);
    __builtin_prefetch(&set->labels[record]);
}

WIDEST_VECTORS static void gather(struct matrix to, const struct dataset *set,
                                  const int64_t *records)
{
    for (int row = 0; row < to.rows; row++) {
        if (row + PREFETCH_RECORDS < to.rows)
            prefetch(set, records[row + PREFETCH_RECORDS]);
        float *restrict values = row_of(to, row);
        int64_t first = records[row] * to.columns;
        if (set->floats)
            memcpy(values, set->floats + first, (size_t)to.columns * sizeof *values);
        else
            for (int i = 0; i < to.columns; i++)
                values[i] = (float)set->bytes[first + i] / UINT8_MAX;
    }
}

WIDEST_VECTORS static void activate(struct matrix columns, const float *biases, float least)
{
    for (int unit = 0; unit < columns.rows; unit++) {
        float *values = row_of(columns, unit), bias = biases[unit];
        for (int i = 0; i < columns.columns; i++)
            values[i] = values[i] + bias < least ? least : values[i] + bias;
    }
}

static void forward(const struct mlp *mlp, const struct dataset *set,
                    const struct dettrain_batch *batch)
{
    const struct workspace *work = mlp->workspace;
    struct matrix features = view(mlp, 0, VALUES, batch->count);
    gather(features, set, batch->records);
    transpose(view(mlp, 0, COLUMNS, batch->count), features);
    for (int layer = 0; layer < mlp->layers; layer++) {
        struct matrix outputs = view(mlp, layer + 1, COLUMNS, batch->count);
        multiply(outputs, layer_shaped(mlp, layer, matrix_of(mlp, layer)->weights), false,
                 view(mlp, layer, COLUMNS, batch->count), work->in_tiles);
        activate(outputs, biases_of(mlp, layer)->weights, layer + 1 < mlp->layers ? 0 : -INFINITY);
        transpose(view(mlp, layer + 1, VALUES, batch->count), outputs);
    }
}

/* Adds each record's first `columns` metrics, and leaves the gradient of the logits. */
static void score(const struct mlp *mlp, const struct dataset *set,
                  const struct dettrain_batch *batch, int columns)
{
    int classes = mlp->widths[mlp->layers];
    for (int row = 0; row < batch->count; row++) {
        const float *logits = row_of(view(mlp, mlp->layers, VALUES, batch->count), row);
        float *errors = row_of(view(mlp, mlp->layers, ERRORS, batch->count), row);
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

/* Takes errors back through the ReLU that gave `values`. */
WIDEST_VECTORS static void deactivate(struct matrix errors, struct matrix values)
{
    for (int row = 0; row < errors.rows; row++) {
        float *restrict error = row_of(errors, row);
        const float *value = row_of(values, row);
        for (int i = 0; i < errors.columns; i++)
            error[i] = value[i] > 0 ? error[i] : 0;
    }
}

WIDEST_VECTORS static void sum_columns(float *restrict sums, struct matrix errors)
{
    memset(sums, 0, (size_t)errors.columns * sizeof *sums);
    for (int row = 0; row < errors.rows; row++)
        for (int i = 0; i < errors.columns; i++)
            sums[i] += row_of(errors, row)[i];
}

static int train(void *context, const struct dettrain_batch *batch)
{
    const struct mlp *mlp = context;
    const struct workspace *work = mlp->workspace;
    forward(mlp, &mlp->training, batch);
    score(mlp, &mlp->training, batch, 1);
    for (int layer = mlp->layers - 1; layer >= 0; layer--) {
        const struct dettrain_parameter *matrix = matrix_of(mlp, layer);
        struct matrix inputs = view(mlp, layer, VALUES, batch->count);
        struct matrix errors = view(mlp, layer + 1, ERRORS, batch->count);
        sum_columns(biases_of(mlp, layer)->gradients, errors);
        if (layer > 0) {
            struct matrix input_errors = view(mlp, layer, ERRORS, batch->count);
            multiply(input_errors, errors, false, layer_shaped(mlp, layer, matrix->weights),
                     work->in_tiles);
            deactivate(input_errors, inputs);
        }
        multiply(layer_shaped(mlp, layer, matrix->gradients), errors, true, inputs, work->in_tiles);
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
