/* dettrain-mlp: reads its settings and data, describes the model, and hands it to the controller.
 */
#include "mlp.h"
#include "random.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_HIDDEN_LAYERS = 2,
    DEFAULT_WIDTH = 512,
    DEFAULT_BATCH_SIZE = 128,
    DEFAULT_EPOCHS = 3,
    GENERATED_TRAINING_RECORDS = 8000,
    GENERATED_VALIDATION_RECORDS = 2000,
};
static const double DEFAULT_LEARNING_RATE = 1e-3;

static int read_hidden(struct mlp *mlp, const struct dettrain_value *hparams)
{
    size_t hidden = DEFAULT_HIDDEN_LAYERS;
    int given = dettrain_get_length(hparams, "hidden", &hidden);
    if (given < 0)
        return -1;
    if (hidden >= LAYERS_MAX)
        return dettrain_set_error("hidden must have fewer than %d layers", LAYERS_MAX);
    mlp->layers = (int)hidden + 1;
    for (size_t i = 0; i < hidden; i++) {
        char path[32];
        int64_t width = given ? 0 : DEFAULT_WIDTH;
        snprintf(path, sizeof path, "hidden.%zu", i);
        if (dettrain_get_int(hparams, path, &width) < 0)
            return -1;
        if (width < 1 || width > WIDTH_MAX)
            return dettrain_set_error("%s must be a width from 1 to %d", path, WIDTH_MAX);
        mlp->widths[i + 1] = (int)width;
    }
    return 0;
}

static int read_rate(const struct dettrain_value *hparams, const char *name, double value,
                     float *rate)
{
    if (dettrain_get_double(hparams, name, &value) < 0)
        return -1;
    *rate = (float)value;
    return value < 0 ? dettrain_set_error("%s must not be negative, as %g is", name, value) : 0;
}

static int read_hparams(struct mlp *mlp, const struct dettrain_value *hparams, int64_t *batch_size)
{
    struct schedule *schedule = &mlp->learning_rate;
    *batch_size = DEFAULT_BATCH_SIZE;
    if (read_rate(hparams, "learning_rate", DEFAULT_LEARNING_RATE, &schedule->initial) < 0 ||
        read_rate(hparams, "learning_rate_decay", 0, &schedule->decay) < 0 ||
        dettrain_get_int(hparams, "global_batch_size", batch_size) < 0)
        return -1;
    if (*batch_size < 1)
        return dettrain_set_error("global_batch_size must be at least 1, not %" PRId64,
                                  *batch_size);
    return read_hidden(mlp, hparams);
}

static int read_set(struct dataset *set, const struct dettrain_value *data, const char *name,
                    const char **features)
{
    const struct dettrain_value *files = dettrain_get(data, name);
    const char *labels;
    if (dettrain_get_string(files, "features", features) < 1 ||
        dettrain_get_string(files, "labels", &labels) < 1)
        return dettrain_set_error("data.%s must be {features: FILE, labels: FILE}", name);
    return dataset_read(set, *features, labels);
}

static bool is_empty(const struct dettrain_value *value)
{
    char *text = dettrain_to_json(value);
    bool empty = text && (strcmp(text, "{}") == 0 || strcmp(text, "null") == 0);
    free(text);
    return empty;
}

static int load_data(struct mlp *mlp, const struct dettrain_value *data)
{
    if (is_empty(data)) {
        if (mlp->info->rank == 0)
            fputs("dettrain-mlp: there is no data.train: training on generated points\n", stderr);
        if (dataset_generate(&mlp->training, GENERATED_TRAINING_RECORDS, 0) < 0)
            return -1;
        return dataset_generate(&mlp->validation, GENERATED_VALIDATION_RECORDS, 1);
    }
    const char *training_path = NULL, *validation_path = NULL;
    if (read_set(&mlp->training, data, "train", &training_path) < 0 ||
        read_set(&mlp->validation, data, "validation", &validation_path) < 0)
        return -1;
    if (mlp->training.width != mlp->validation.width)
        return dettrain_set_error("%s has %d features in a record, but %s has %d", training_path,
                                  mlp->training.width, validation_path, mlp->validation.width);
    return 0;
}

/* The names are those of torch.nn.Sequential(Linear, ReLU, Linear, ...). */
static void shape_layers(struct mlp *mlp)
{
    static char names[LAYERS_MAX][2][24];
    int classes = mlp->training.classes;
    mlp->widths[0] = mlp->training.width;
    mlp->widths[mlp->layers] =
        classes > mlp->validation.classes ? classes : mlp->validation.classes;
    for (int layer = 0; layer < mlp->layers; layer++) {
        int inputs = mlp->widths[layer], outputs = mlp->widths[layer + 1];
        snprintf(names[layer][0], sizeof names[layer][0], "%d.weight", 2 * layer);
        snprintf(names[layer][1], sizeof names[layer][1], "%d.bias", 2 * layer);
        struct dettrain_parameter *pair = &mlp->parameters[matrix_index(layer)];
        pair[0] = (struct dettrain_parameter){
            .name = names[layer][0], .dims = 2, .shape = {outputs, inputs}};
        pair[1] =
            (struct dettrain_parameter){.name = names[layer][1], .dims = 1, .shape = {outputs}};
    }
}

/* He's uniform weights; the biases stay 0. */
static int initialize(void *context, size_t index, float *values)
{
    struct mlp *mlp = context;
    const struct dettrain_parameter *parameter = &mlp->parameters[index];
    if (parameter->dims == 1)
        return 0;
    float bound = sqrtf(6 / (float)parameter->shape[1]);
    for (int64_t i = 0; i < parameter->shape[0] * parameter->shape[1]; i++)
        values[i] = bound * random_signed(&mlp->random);
    return 0;
}

static const struct engine *find_engine(int device)
{
    if (device < 0)
        return &cpu_engine;
    void *module = dlopen(CUDA_ENGINE_MODULE, RTLD_NOW);
    const struct engine *engine = module ? dlsym(module, CUDA_ENGINE_NAME) : NULL;
    if (!engine)
        dettrain_set_error("cannot use this slot's GPU (CUDA device %d): %s. Was dettrain built "
                           "with CUDA, and are CUDA's libraries on this node?",
                           device, dlerror());
    return engine;
}

static int give_up(struct dettrain *run, enum dettrain_verdict verdict)
{
    dettrain_give_up(run, verdict, dettrain_error());
    return -1;
}

static int train(struct dettrain *run, struct mlp *mlp)
{
    int64_t batch_size;
    if (read_hparams(mlp, dettrain_hparams(run), &batch_size) < 0)
        return give_up(run, DETTRAIN_INVALID_HPARAMS);
    const struct engine *engine = find_engine(mlp->info->device);
    if (!engine || load_data(mlp, dettrain_data(run)) < 0)
        return give_up(run, DETTRAIN_BAD_INPUT);
    shape_layers(mlp);

    struct dettrain_model model = {
        .context = mlp,
        .device = engine == &cpu_engine ? DETTRAIN_CPU : DETTRAIN_GPU_GRAPHS,
        .parameters = mlp->parameters,
        .parameter_count = matrix_index(mlp->layers),
        .optimizer_states = (const char *[]){"exp_avg", "exp_avg_sq", NULL},
        .training_metrics = (const char *[]){"loss", NULL},
        .validation_metrics = (const char *[]){"validation_loss", "accuracy", NULL},
        .training_records = mlp->training.records,
        .validation_records = mlp->validation.records,
        .global_batch_size = batch_size,
        .default_epochs = DEFAULT_EPOCHS,
        .start = engine->start,
        .initialize = initialize,
        .train = engine->train,
        .update = engine->update,
        .validate = engine->validate,
    };
    int result = dettrain_train(run, &model);
    engine->finish(mlp);
    return result;
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        fprintf(stderr,
                "%s takes no arguments: make it the command of an experiment. See "
                "dettrain-mlp(1).\n",
                argv[0]);
        return 2;
    }
    struct dettrain *run = dettrain_init();
    if (!run) {
        fprintf(stderr, "dettrain-mlp: %s\n", dettrain_error());
        return EXIT_FAILURE;
    }
    static struct mlp mlp;
    mlp.info = dettrain_info(run);
    mlp.random = mlp.info->seed;
    int result = train(run, &mlp);
    dataset_clear(&mlp.training);
    dataset_clear(&mlp.validation);
    dettrain_close(run);
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
