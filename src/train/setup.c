/* From a model and a config to connected ranks with their memory. */
#include "train/trainer.h"

#include "util/alloc.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { DEFAULT_COLLECTIVE_TIMEOUT_S = 1800 };

static size_t count_names(const char *const *names)
{
    size_t count = 0;
    while (names && names[count])
        count++;
    return count;
}

static int read_model(struct trainer *trainer)
{
    const struct dettrain_model *model = trainer->model;
    if (!model->initialize || !model->train || !model->update || !model->validate)
        return dettrain_set_error("a model needs initialize, train, update and validate callbacks");
    trainer->optimizer_state_count = count_names(model->optimizer_states);
    if (trainer->optimizer_state_count > DETTRAIN_OPTIMIZER_STATES_MAX)
        return dettrain_set_error("a model can have at most %d optimizer states",
                                  DETTRAIN_OPTIMIZER_STATES_MAX);
    if (model->training_records < 1 || model->validation_records < 1)
        return dettrain_set_error("a model needs records both to train and to validate on");
    trainer->training_metrics =
        (struct metrics){"training", model->training_metrics, count_names(model->training_metrics)};
    trainer->validation_metrics = (struct metrics){"validation", model->validation_metrics,
                                                   count_names(model->validation_metrics)};
    return layout_plan(&trainer->layout, model);
}

static int plan_shards(struct trainer *trainer)
{
    const struct dettrain_info *info = trainer->info;
    struct dettrain_shard shard = {.records = trainer->model->validation_records,
                                   .global_batch_size = trainer->model->global_batch_size,
                                   .rank = info->rank,
                                   .size = info->size};
    trainer->validation_shard = shard;
    shard.records = trainer->model->training_records;
    shard.shuffle = true;
    shard.seed = info->seed;
    trainer->training_shard = shard;
    trainer->capacity = MAX(dettrain_shard_capacity(&trainer->training_shard),
                            dettrain_shard_capacity(&trainer->validation_shard));
    if (trainer->capacity < 0)
        return -1;
    size_t columns = MAX(trainer->training_metrics.count, trainer->validation_metrics.count);
    if ((size_t)trainer->capacity > INT_MAX / (columns + 1))
        return dettrain_set_error("global_batch_size is too large: %" PRId64 " records a rank",
                                  trainer->capacity);
    return 0;
}

static int check_searcher_metric(const struct trainer *trainer)
{
    const struct metrics *metrics = &trainer->validation_metrics;
    char known[512] = "";
    for (size_t i = 0; i < metrics->count; i++) {
        if (strcmp(metrics->names[i], trainer->searcher_metric) == 0)
            return 0;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", metrics->names[i]);
    }
    return dettrain_set_error("searcher.metric is %.200s, but the model's validation gives %s",
                              trainer->searcher_metric, *known ? known : "no metrics");
}

static int read_config(struct trainer *trainer, struct backend_settings *settings)
{
    const struct dettrain_value *config = dettrain_config(trainer->run);
    const struct dettrain_value *options = dettrain_get(config, "optimizations");
    trainer->batches_per_update = 1;
    trainer->average_batches = true;
    if (dettrain_get_int(options, "aggregation_frequency", &trainer->batches_per_update) < 0 ||
        dettrain_get_bool(options, "average_aggregated_gradients", &trainer->average_batches) < 0 ||
        dettrain_get_bool(options, "gradient_compression", &settings->compress) < 0 ||
        dettrain_get_double(config, "timeouts.collective", &settings->timeout_s) < 0 ||
        dettrain_get_string(config, "searcher.metric", &trainer->searcher_metric) < 0 ||
        (trainer->searcher_metric && check_searcher_metric(trainer) < 0))
        return -1;
    if (trainer->batches_per_update < 1)
        return dettrain_set_error("optimizations.aggregation_frequency must be at least 1");
    /* A test's one batch must reach the optimizer. */
    if (trainer->info->test)
        trainer->batches_per_update = 1;

    const struct dettrain_model *model = trainer->model;
    struct dettrain_course course = {model->training_records, model->global_batch_size,
                                     model->default_epochs, trainer->info->test};
    trainer->sequencer = dettrain_sequencer_create(config, &course);
    return trainer->sequencer ? 0 : -1;
}

static struct backend *open_gpu(const struct backend_settings *settings)
{
    if (settings->info.device < 0) {
        dettrain_set_error("the model needs a GPU, and this worker's slot has none");
        return NULL;
    }
    /* Found through our run path. It is never unloaded: CUDA's threads outlive us. */
    void *module = dlopen(BACKEND_CUDA_MODULE, RTLD_NOW);
    backend_open_fn *entry = module ? (backend_open_fn *)dlsym(module, BACKEND_CUDA_ENTRY) : NULL;
    struct backend *backend = entry ? entry(settings) : NULL;
    if (!backend)
        dettrain_set_error("cannot use this slot's GPU (CUDA device %d): %s. To train on CPUs, "
                           "start with CUDA_VISIBLE_DEVICES set to nothing",
                           settings->info.device, entry ? dettrain_error() : dlerror());
    return backend;
}

static int allocate_arrays(struct trainer *trainer)
{
    size_t floats = trainer->layout.floats;
    size_t saved = 1 + trainer->optimizer_state_count;
    size_t arrays = saved + 1 + (trainer->batches_per_update > 1);
    trainer->state = trainer->backend->ops->allocate(
        trainer->backend, arrays * floats * sizeof(float) + metrics_row_bytes(trainer));
    if (!trainer->state)
        return -1;
    trainer->gradients = state_array(trainer, saved);
    if (trainer->batches_per_update > 1)
        trainer->aggregated = state_array(trainer, saved + 1);
    trainer->metric_rows = (double *)(void *)state_array(trainer, arrays);
    for (size_t i = 0; i < trainer->model->parameter_count; i++) {
        struct dettrain_parameter *parameter = &trainer->model->parameters[i];
        parameter->weights = trainer->state + trainer->layout.offsets[i];
        parameter->gradients = trainer->gradients + trainer->layout.offsets[i];
    }
    return 0;
}

/* Ranks that differ here would hang in MPI or NCCL, or train on nonsense. */
static int check_agreement(const struct trainer *trainer, enum dettrain_verdict *verdict)
{
    static const char *const names[] = {"the number of GPUs", "the size of the model",
                                        "the number of training records",
                                        "the number of validation records", "global_batch_size"};
    const struct dettrain_model *model = trainer->model;
    const int64_t mine[COUNT_OF(names)] = {model->device != DETTRAIN_CPU,
                                           (int64_t)trainer->layout.floats, model->training_records,
                                           model->validation_records, model->global_batch_size};
    size_t ranks = (size_t)trainer->info->size;
    AUTO_FREE int64_t *all = calloc(ranks, sizeof mine);
    if (!all)
        return dettrain_set_error("out of memory");
    if (dettrain_allgather(trainer->run, DETTRAIN_GLOBAL, mine, sizeof mine, all) < 0)
        return -1;
    for (size_t i = 0; i < ranks * COUNT_OF(names); i++) {
        size_t fact = i % COUNT_OF(names);
        if (all[i] == all[fact])
            continue;
        *verdict = DETTRAIN_BAD_INPUT;
        return dettrain_set_error("%s is %" PRId64 " on rank 0 but %" PRId64 " on rank %zu",
                                  names[fact], all[fact], all[i], i / COUNT_OF(names));
    }
    return 0;
}

int trainer_open(struct trainer *trainer, enum dettrain_verdict *verdict)
{
    const struct dettrain_model *model = trainer->model;
    struct backend_settings settings = {.run = trainer->run,
                                        .info = *trainer->info,
                                        .timeout_s = DEFAULT_COLLECTIVE_TIMEOUT_S,
                                        .set_error = dettrain_set_error,
                                        .broadcast = dettrain_broadcast};
    *verdict = DETTRAIN_BAD_INPUT;
    if (read_model(trainer) < 0 || plan_shards(trainer) < 0 || read_config(trainer, &settings) < 0)
        return -1;
    settings.capacity = trainer->capacity;
    settings.bucket_floats = trainer->layout.largest_bucket;
    trainer->backend =
        model->device == DETTRAIN_CPU ? backend_open_cpu(&settings) : open_gpu(&settings);
    if (!trainer->backend)
        return -1;

    *verdict = DETTRAIN_FAILED;
    if (allocate_arrays(trainer) < 0 ||
        (model->start && model->start(model->context, trainer->capacity) < 0))
        return -1;
    if (trainer->info->size == 1)
        return 0;
    if (check_agreement(trainer, verdict) < 0)
        return -1;
    return trainer->backend->ops->connect(trainer->backend);
}

void trainer_close(struct trainer *trainer, bool failed)
{
    if (trainer->backend)
        trainer->backend->ops->close(trainer->backend, failed);
    dettrain_sequencer_destroy(trainer->sequencer);
    layout_clear(&trainer->layout);
}
