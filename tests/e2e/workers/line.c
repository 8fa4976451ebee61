/* A user's model: fits y = 3x - 1 by gradient descent with momentum. With the hyperparameters
 * `signal` and `at`, the last rank raises that signal in that step of the first attempt. */
#include <dettrain/train.h>

#include <signal.h>

enum { RECORDS = 50 };

struct line {
    struct dettrain_parameter parameter; /* the slope and the intercept */
    int64_t signal, at;
};

static float x_of(int64_t record)
{
    return 2 * (float)record / RECORDS - 1;
}

static float miss(const struct line *line, int64_t record)
{
    const float *weights = line->parameter.weights;
    return weights[0] * x_of(record) + weights[1] - (3 * x_of(record) - 1);
}

static int initialize(void *context, size_t parameter, float *values)
{
    (void)context, (void)parameter;
    values[0] = 1;
    return 0;
}

static int train(void *context, const struct dettrain_batch *batch)
{
    const struct line *line = context;
    if (line->signal && *batch->step == line->at)
        raise((int)line->signal);
    float *gradients = line->parameter.gradients;
    gradients[0] = gradients[1] = 0;
    for (int64_t i = 0; i < batch->count; i++) {
        float error = miss(line, batch->records[i]);
        gradients[0] += 2 * error * x_of(batch->records[i]) * batch->scale;
        gradients[1] += 2 * error * batch->scale;
        batch->metrics[i] += error * error;
    }
    return 0;
}

static int update(void *context, const struct dettrain_update *update)
{
    (void)context;
    float *velocity = update->state[0];
    for (size_t i = 0; i < update->count; i++) {
        velocity[i] = 0.5F * velocity[i] + update->gradients[i];
        update->weights[i] -= 0.05F * velocity[i];
    }
    return 0;
}

static int validate(void *context, const struct dettrain_batch *batch)
{
    for (int64_t i = 0; i < batch->count; i++) {
        float error = miss(context, batch->records[i]);
        batch->metrics[2 * i] += error * error;
        batch->metrics[2 * i + 1] += (double)batch->records[i];
    }
    return 0;
}

int main(void)
{
    struct dettrain *run = dettrain_init();
    if (!run)
        return 1;
    const struct dettrain_info *info = dettrain_info(run);
    const struct dettrain_value *hparams = dettrain_hparams(run);
    struct line line = {.parameter = {.name = "line", .dims = 1, .shape = {2}}};
    struct dettrain_model model = {
        .context = &line,
        .parameters = &line.parameter,
        .parameter_count = 1,
        .optimizer_states = (const char *[]){"velocity", NULL},
        .training_metrics = (const char *[]){"loss", NULL},
        .validation_metrics = (const char *[]){"validation_loss", "mean_record", NULL},
        .training_records = RECORDS,
        .validation_records = RECORDS - 1,
        .global_batch_size = 8,
        .default_epochs = 20,
        .initialize = initialize,
        .train = train,
        .update = update,
        .validate = validate,
    };
    dettrain_get_int(hparams, "size", &line.parameter.shape[0]);
    if (info->rank == info->size - 1 && info->attempt == 1) {
        dettrain_get_int(hparams, "signal", &line.signal);
        dettrain_get_int(hparams, "at", &line.at);
        dettrain_get_int(hparams, "last_ranks_records", &model.training_records);
    }
    int result = dettrain_train(run, &model);
    dettrain_close(run);
    return result < 0;
}
