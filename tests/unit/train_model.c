/* The controller as a model sees it, without an agent. */
#include "suite.h"

#include "util/alloc.h"

#include <dettrain/train.h>
#include <stdio.h>
#include <string.h>

enum { LARGE = 1 << 17 };

static struct dettrain_parameter parameters[3];
static char calls[512];
static int (*within_train)(const struct dettrain_batch *batch);

static void log_call(char letter, int64_t number)
{
    size_t used = strlen(calls);
    snprintf(calls + used, sizeof calls - used, "%c%d ", letter, (int)number);
}

static int initialize(void *context, size_t parameter, float *values)
{
    (void)context;
    values[0] = (float)parameter;
    return 0;
}

static int train(void *context, const struct dettrain_batch *batch)
{
    (void)context;
    log_call('t', batch->count);
    ck_assert_float_eq(batch->scale, 1 / (float)batch->count);
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        ck_assert_float_eq(parameters[i].weights[0], (float)i);
        ck_assert_uint_eq((uintptr_t)parameters[i].gradients % 256, 0);
    }
    return within_train ? within_train(batch) : 0;
}

static int update(void *context, const struct dettrain_update *job)
{
    (void)context;
    log_call(job->weights == parameters[0].weights ? 'a' : 'b', *job->number);
    return 0;
}

static int validate(void *context, const struct dettrain_batch *batch)
{
    (void)context;
    log_call('v', batch->count);
    ck_assert_int_eq(dettrain_gradients_ready(batch, 0, NULL), -1);
    return 0;
}

static struct dettrain_model good_model(void)
{
    parameters[0] = (struct dettrain_parameter){.name = "first", .dims = 1, .shape = {3}};
    parameters[1] = (struct dettrain_parameter){.name = "large", .dims = 1, .shape = {LARGE}};
    parameters[2] = (struct dettrain_parameter){.name = "scalar"};
    return (struct dettrain_model){.parameters = parameters,
                                   .parameter_count = COUNT_OF(parameters),
                                   .training_records = 5,
                                   .validation_records = 4,
                                   .global_batch_size = 3,
                                   .default_epochs = 1,
                                   .initialize = initialize,
                                   .train = train,
                                   .update = update,
                                   .validate = validate};
}

static int train_alone(struct dettrain_model model)
{
    struct dettrain *run = dettrain_init();
    ck_assert_ptr_nonnull(run);
    int result = dettrain_train(run, &model);
    dettrain_close(run);
    return result;
}

static void assert_refused(struct dettrain_model model, const char *message)
{
    ck_assert_int_eq(train_alone(model), -1);
    ck_assert_msg(strstr(dettrain_error(), message), "%s", dettrain_error());
}

static int announce_each(const struct dettrain_batch *batch)
{
    for (size_t i = COUNT_OF(parameters) - 1; i > 0; i--) {
        log_call('r', (int64_t)i);
        ck_assert_int_eq(dettrain_gradients_ready(batch, i, NULL), 0);
    }
    log_call('r', 0);
    return 0;
}

START_TEST(updates_follow_each_batch)
{
    ck_assert_int_eq(train_alone(good_model()), 0);
    ck_assert_str_eq(calls, "t3 b1 a1 t2 b2 a2 v3 v1 ");
}
END_TEST

START_TEST(a_bucket_is_updated_once_all_of_it_is_ready)
{
    within_train = announce_each;
    ck_assert_int_eq(train_alone(good_model()), 0);
    ck_assert_str_eq(calls, "t3 r2 r1 b1 r0 a1 t2 r2 r1 b2 r0 a2 v3 v1 ");
}
END_TEST

static int announce_a_stranger(const struct dettrain_batch *batch)
{
    return dettrain_gradients_ready(batch, COUNT_OF(parameters), NULL);
}

START_TEST(a_failed_callback_ends_the_training)
{
    within_train = announce_a_stranger;
    assert_refused(good_model(), "the model has no parameter 3");
    ck_assert_str_eq(calls, "t3 ");
}
END_TEST

#define ASSERT_REFUSED(change, message)                                                            \
    do {                                                                                           \
        struct dettrain_model model = good_model();                                                \
        change;                                                                                    \
        assert_refused(model, message);                                                            \
    } while (0)

START_TEST(bad_models_are_refused)
{
    const char *const five[] = {"a", "b", "c", "d", "e", NULL};
    ASSERT_REFUSED(model.update = NULL, "needs initialize, train, update and validate");
    ASSERT_REFUSED(model.parameter_count = 0, "has no parameters");
    ASSERT_REFUSED(parameters[1].name = NULL, "parameter 1 needs a name");
    ASSERT_REFUSED(parameters[1].shape[0] = 0, "parameter 1 needs a name and a shape");
    ASSERT_REFUSED(parameters[1].shape[0] = INT64_MAX / 8, "large is too large");
    ASSERT_REFUSED(parameters[2].name = "first", "two parameters are named first");
    ASSERT_REFUSED(model.optimizer_states = five, "at most 4 optimizer states");
    ASSERT_REFUSED(model.validation_records = 0, "needs records");
    ASSERT_REFUSED(model.global_batch_size = 0, "global_batch_size must be at least 1");
    ASSERT_REFUSED(model.global_batch_size = model.training_records = INT64_MAX, "too large");
    ASSERT_REFUSED(model.default_epochs = 0, "searcher.max_length");
    ASSERT_REFUSED(model.device = DETTRAIN_GPU, "needs a GPU");
    ck_assert_str_eq(calls, "");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, updates_follow_each_batch);
    tcase_add_test(tests, a_bucket_is_updated_once_all_of_it_is_ready);
    tcase_add_test(tests, a_failed_callback_ends_the_training);
    tcase_add_test(tests, bad_models_are_refused);
}
