/* One batch: the model's passes, and for each bucket as it becomes ready, reduction and update. */
#include "train/trainer.h"

struct dettrain_stepper {
    struct trainer *trainer;
    struct dettrain_batch batch;
    bool updates; /* false while gradients are only aggregated */
    size_t buckets_done;
};

static int update_bucket(struct trainer *trainer, float *gradients, struct span bucket)
{
    struct backend *backend = trainer->backend;
    bool alone = trainer->info->size == 1;
    struct span mine = bucket;
    const float *sums = gradients + bucket.first;
    if (!alone && backend->ops->reduce(backend, gradients, bucket, &mine, &sums) < 0)
        return -1;
    struct dettrain_update update = {.count = mine.count,
                                     .weights = trainer->state + mine.first,
                                     .gradients = sums,
                                     .number = backend->update_number,
                                     .stream = backend->update_stream};
    for (size_t i = 0; i < trainer->optimizer_state_count; i++)
        update.state[i] = state_array(trainer, 1 + i) + mine.first;
    if (mine.count > 0 && trainer->model->update(trainer->model->context, &update) < 0)
        return -1;
    return alone ? 0 : backend->ops->share(backend, trainer->state, bucket);
}

static int finish_bucket(const struct dettrain_stepper *stepper, struct span bucket)
{
    struct trainer *trainer = stepper->trainer;
    if (!trainer->aggregated)
        return update_bucket(trainer, trainer->gradients, bucket);

    struct backend *backend = trainer->backend;
    float *aggregated = trainer->aggregated + bucket.first;
    if (backend->ops->add(backend, aggregated, trainer->gradients + bucket.first, bucket.count) < 0)
        return -1;
    if (!stepper->updates)
        return 0;
    if (update_bucket(trainer, trainer->aggregated, bucket) < 0)
        return -1;
    return backend->ops->zero(backend, aggregated, bucket.count * sizeof(float),
                              backend->update_stream);
}

int dettrain_gradients_ready(const struct dettrain_batch *batch, size_t parameter, void *stream)
{
    struct dettrain_stepper *stepper = batch->stepper;
    if (!stepper)
        return dettrain_set_error("dettrain_gradients_ready() is for the train callback alone");
    struct trainer *trainer = stepper->trainer;
    const struct layout *layout = &trainer->layout;
    if (parameter >= trainer->model->parameter_count)
        return dettrain_set_error("the model has no parameter %zu", parameter);
    if (trainer->backend->ops->follow(trainer->backend, stream) < 0)
        return -1;
    while (stepper->buckets_done < layout->bucket_count &&
           layout->buckets[stepper->buckets_done].first >= layout->offsets[parameter])
        if (finish_bucket(stepper, layout->buckets[stepper->buckets_done++]) < 0)
            return -1;
    return 0;
}

static int issue_training(void *context)
{
    const struct dettrain_stepper *stepper = context;
    const struct trainer *trainer = stepper->trainer;
    const struct dettrain_batch *batch = &stepper->batch;
    struct backend *backend = trainer->backend;
    size_t gradient_bytes = trainer->layout.floats * sizeof(float);
    int result = batch->count > 0 ? trainer->model->train(trainer->model->context, batch)
                                  : backend->ops->zero(backend, trainer->gradients, gradient_bytes,
                                                       batch->stream);
    return result < 0 ? -1 : dettrain_gradients_ready(batch, 0, batch->stream);
}

static int issue_validation(void *context)
{
    const struct dettrain_stepper *stepper = context;
    const struct dettrain_model *model = stepper->trainer->model;
    return stepper->batch.count > 0 ? model->validate(model->context, &stepper->batch) : 0;
}

static int draw_batch(struct dettrain_stepper *stepper, const struct dettrain_shard *shard,
                      int64_t position, int64_t step)
{
    struct trainer *trainer = stepper->trainer;
    struct ticket *ticket = trainer->backend->ops->take_ticket(trainer->backend);
    if (!ticket)
        return -1;
    ticket->step = step;
    ticket->update_number = step / trainer->batches_per_update + 1;
    stepper->batch = (struct dettrain_batch){
        .step = &ticket->step,
        .records = ticket->records,
        .count = dettrain_shard_batch(shard, position, ticket->records),
        .metrics = trainer->metric_rows,
        .stream = trainer->backend->stream,
    };
    return 0;
}

int64_t step_train(struct trainer *trainer, int64_t step)
{
    const struct dettrain_shard *shard = &trainer->training_shard;
    struct dettrain_stepper stepper = {.trainer = trainer,
                                       .updates = (step + 1) % trainer->batches_per_update == 0};
    if (draw_batch(&stepper, shard, step, step) < 0)
        return -1;
    int64_t records = dettrain_shard_global_count(shard, step);
    double batches = trainer->average_batches ? (double)trainer->batches_per_update : 1;
    stepper.batch.scale = (float)(1 / ((double)records * batches));
    stepper.batch.stepper = &stepper;

    int kind = STEP_UNREPEATABLE;
    if (trainer->model->device == DETTRAIN_GPU_GRAPHS)
        kind = 2 * (records < shard->global_batch_size) + stepper.updates;
    struct backend *backend = trainer->backend;
    return backend->ops->submit(backend, kind, issue_training, &stepper) < 0 ? -1 : records;
}

int64_t step_validate(struct trainer *trainer, int64_t step, int64_t batch)
{
    struct backend *backend = trainer->backend;
    struct dettrain_stepper stepper = {.trainer = trainer};
    if (draw_batch(&stepper, &trainer->validation_shard, batch, step) < 0 ||
        backend->ops->submit(backend, STEP_UNREPEATABLE, issue_validation, &stepper) < 0)
        return -1;
    return dettrain_shard_global_count(&trainer->validation_shard, batch);
}
