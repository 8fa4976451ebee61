#include "train/trainer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A smaller bucket would cost more in latency than it gains by starting early. */
enum { ALIGNMENT_FLOATS = 64, BUCKET_FLOATS_MIN = 1 << 16 };

/* Far beyond any memory; it keeps sums of sizes from overflowing. */
#define MODEL_FLOATS_MAX ((size_t)1 << 44)

struct dettrain_tensor parameter_tensor(const struct dettrain_parameter *parameter)
{
    struct dettrain_tensor tensor = {
        .name = parameter->name, .dtype = "F32", .dims = parameter->dims};
    memcpy(tensor.shape, parameter->shape, sizeof tensor.shape);
    return tensor;
}

static int place_parameters(struct layout *layout, const struct dettrain_model *model)
{
    for (size_t i = 0; i < model->parameter_count; i++) {
        struct dettrain_tensor tensor = parameter_tensor(&model->parameters[i]);
        int64_t bytes = dettrain_tensor_bytes(&tensor);
        if (!tensor.name || bytes < 1)
            return dettrain_set_error("parameter %zu needs a name and a shape that is not empty",
                                      i);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcmp(model->parameters[earlier].name, tensor.name) == 0)
                return dettrain_set_error("two parameters are named %s", tensor.name);
        layout->offsets[i] = layout->floats;
        layout->floats += roundup((size_t)bytes / sizeof(float), ALIGNMENT_FLOATS);
        if (layout->floats > MODEL_FLOATS_MAX)
            return dettrain_set_error("the parameter %s is too large", tensor.name);
    }
    return 0;
}

/* Buckets follow from the shapes alone, so that all ranks agree, also those with no records. */
static void cut_buckets(struct layout *layout, size_t parameter_count)
{
    size_t end = layout->floats;
    for (size_t i = parameter_count; i-- > 0;) {
        size_t first = layout->offsets[i];
        if (first > 0 && end - first < BUCKET_FLOATS_MIN)
            continue;
        while (end > first) {
            size_t count = MIN(end - first, SPAN_FLOATS_MAX);
            end -= count;
            layout->buckets[layout->bucket_count++] = (struct span){end, count};
            layout->largest_bucket = MAX(layout->largest_bucket, count);
        }
    }
}

int layout_plan(struct layout *layout, const struct dettrain_model *model)
{
    size_t count = model->parameter_count;
    if (count == 0 || !model->parameters)
        return dettrain_set_error("the model has no parameters");
    layout->offsets = calloc(count, sizeof *layout->offsets);
    if (!layout->offsets)
        return dettrain_set_error("out of memory");
    if (place_parameters(layout, model) < 0)
        return -1;
    layout->buckets = calloc(count + layout->floats / SPAN_FLOATS_MAX, sizeof *layout->buckets);
    if (!layout->buckets)
        return dettrain_set_error("out of memory");
    cut_buckets(layout, count);
    return 0;
}

void layout_clear(struct layout *layout)
{
    free(layout->offsets);
    free(layout->buckets);
}
