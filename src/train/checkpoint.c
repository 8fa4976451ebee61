/* Rank 0 saves the whole state and hands it out again, so a checkpoint is one file, and fits any
 * number of ranks. */
#include "train/trainer.h"

#include "util/alloc.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { NOTE_BYTES_MAX = 248 };

/* Where the trial stands, as rank 0 tells the others. */
struct position {
    int64_t step; /* -1 at the first start */
    char note[NOTE_BYTES_MAX];
};

/* The weights under their parameters' names, then optimizer.STATE.PARAMETER. */
struct catalog {
    struct dettrain_tensor *tensors;
    size_t count;
};

static void catalog_clear(struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->count; i++)
        free((char *)catalog->tensors[i].name);
    free(catalog->tensors);
}

static int catalog_fill(struct catalog *catalog, const struct trainer *trainer)
{
    const struct dettrain_model *model = trainer->model;
    size_t arrays = 1 + trainer->optimizer_state_count;
    catalog->tensors = calloc(arrays * model->parameter_count, sizeof *catalog->tensors);
    if (!catalog->tensors)
        return dettrain_set_error("out of memory");
    for (size_t array = 0; array < arrays; array++) {
        for (size_t i = 0; i < model->parameter_count; i++) {
            struct dettrain_tensor tensor = parameter_tensor(&model->parameters[i]);
            char *name;
            if ((array == 0 ? asprintf(&name, "%s", tensor.name)
                            : asprintf(&name, "optimizer.%s.%s", model->optimizer_states[array - 1],
                                       tensor.name)) < 0)
                return dettrain_set_error("out of memory");
            tensor.name = name;
            tensor.data = state_array(trainer, array) + trainer->layout.offsets[i];
            catalog->tensors[catalog->count++] = tensor;
        }
    }
    return 0;
}

/* Applies a collective to each bucket of the saved arrays from `first_array` on. */
static int exchange(struct trainer *trainer, size_t first_array,
                    int (*collective)(struct backend *, float *, struct span))
{
    const struct layout *layout = &trainer->layout;
    if (trainer->info->size == 1)
        return 0;
    for (size_t array = first_array; array <= trainer->optimizer_state_count; array++)
        for (size_t i = 0; i < layout->bucket_count; i++)
            if (collective(trainer->backend, state_array(trainer, array), layout->buckets[i]) < 0)
                return -1;
    return 0;
}

static int copy_out(void *context, void *to, const void *from, size_t size)
{
    struct backend *backend = context;
    return backend->ops->copy(backend, to, from, size);
}

int checkpoint_save(struct trainer *trainer, int64_t step, int flags)
{
    /* Between saves, a rank keeps only its own part of the optimizer's state up to date. */
    if (exchange(trainer, 1, trainer->backend->ops->share) < 0)
        return -1;
    if (trainer->info->rank != 0)
        return dettrain_save(trainer->run, &(struct dettrain_state){.step = step}, flags, NULL,
                             NULL);
    __attribute__((cleanup(catalog_clear))) struct catalog catalog = {0};
    AUTO_FREE char *note = dettrain_sequencer_note(trainer->sequencer);
    if (!note || catalog_fill(&catalog, trainer) < 0)
        return -1;
    struct dettrain_state state = {step, catalog.tensors, catalog.count, note};
    return dettrain_save(trainer->run, &state, flags, copy_out, trainer->backend);
}

static int check_fit(const struct catalog *catalog, const struct dettrain_state *saved)
{
    if (saved->tensor_count != catalog->count)
        return dettrain_set_error("it has %zu tensors, and the model %zu", saved->tensor_count,
                                  catalog->count);
    for (size_t i = 0; i < catalog->count; i++) {
        const struct dettrain_tensor *ours = &catalog->tensors[i];
        const struct dettrain_tensor *theirs = &saved->tensors[i];
        if (strcmp(ours->name, theirs->name) != 0)
            return dettrain_set_error("it has %.200s in place of %s", theirs->name, ours->name);
        if (strcmp(ours->dtype, theirs->dtype) != 0 || ours->dims != theirs->dims ||
            memcmp(ours->shape, theirs->shape, (size_t)ours->dims * sizeof *ours->shape) != 0)
            return dettrain_set_error("%s has another shape or type", ours->name);
    }
    if (!saved->note || strlen(saved->note) >= NOTE_BYTES_MAX)
        return dettrain_set_error("the training controller did not write it");
    return 0;
}

static int copy_in(struct trainer *trainer, const struct dettrain_tensor *to, const void *from)
{
    return trainer->backend->ops->copy(trainer->backend, (void *)to->data, from,
                                       (size_t)dettrain_tensor_bytes(to));
}

static int initialize(struct trainer *trainer, const struct catalog *catalog)
{
    const struct dettrain_model *model = trainer->model;
    for (size_t i = 0; i < model->parameter_count; i++) {
        AUTO_FREE float *values = calloc(1, (size_t)dettrain_tensor_bytes(&catalog->tensors[i]));
        if (!values)
            return dettrain_set_error("out of memory");
        if (model->initialize(model->context, i, values) < 0 ||
            copy_in(trainer, &catalog->tensors[i], values) < 0)
            return -1;
    }
    return 0;
}

static int load_first_rank(struct trainer *trainer, struct position *position,
                           enum dettrain_verdict *verdict)
{
    __attribute__((cleanup(catalog_clear))) struct catalog catalog = {0};
    struct dettrain_state saved;
    int found = dettrain_restore(trainer->run, &saved);
    if (found < 0 || catalog_fill(&catalog, trainer) < 0)
        return -1;
    if (!found)
        return initialize(trainer, &catalog);
    if (check_fit(&catalog, &saved) < 0) {
        *verdict = DETTRAIN_BAD_INPUT;
        return dettrain_set_error("the checkpoint of step %" PRId64 " does not fit the model: %s",
                                  saved.step, dettrain_error());
    }
    for (size_t i = 0; i < catalog.count; i++)
        if (copy_in(trainer, &catalog.tensors[i], saved.tensors[i].data) < 0)
            return -1;
    struct dettrain_origin origin;
    if (dettrain_origin(trainer->run, &origin) < 0)
        return -1;
    /* Another trial's best metric must not decide what this one saves. */
    position->step = origin.foreign ? -1 : saved.step;
    snprintf(position->note, sizeof position->note, "%s", saved.note);
    return 0;
}

int checkpoint_load(struct trainer *trainer, enum dettrain_verdict *verdict)
{
    struct position position = {.step = -1};
    if ((trainer->info->rank == 0 && load_first_rank(trainer, &position, verdict) < 0) ||
        dettrain_broadcast(trainer->run, DETTRAIN_GLOBAL, &position, sizeof position) < 0)
        return -1;
    if (position.step >= 0 &&
        dettrain_sequencer_resume(trainer->sequencer, position.step, position.note) < 0) {
        *verdict = DETTRAIN_BAD_INPUT;
        return -1;
    }
    return exchange(trainer, 0, trainer->backend->ops->broadcast);
}
