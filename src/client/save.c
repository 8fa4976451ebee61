/* A save lays this rank's tensors out as the files of format/part.h, in memory that the agent takes
 * over or, short of that, in storage. */
#include "client/client.h"

#include "format/part.h"
#include "format/safetensors.h"
#include "util/alloc.h"
#include "util/say.h"

#include <sys/param.h>

struct image {
    size_t *indices; /* of its tensors, in the state */
    size_t count;
    struct safetensors_plan plan; /* all zeros if there is no such file */
    size_t start;                 /* in the buffer */
};

struct layout {
    struct image images[PART_KINDS];
    size_t size, gpu_bytes;
};

static void layout_clear(struct layout *layout)
{
    for (int kind = 0; kind < PART_KINDS; kind++) {
        free(layout->images[kind].indices);
        safetensors_plan_clear(&layout->images[kind].plan);
    }
}

static int plan_image(const struct source *source, const int *copiers, enum part_kind kind,
                      struct layout *layout)
{
    const struct dettrain_state *state = source->state;
    struct image *image = &layout->images[kind];
    int copier = kind == PART_OWN ? SHARES_EVERY_RANK : source->run->info.rank;
    AUTO_FREE struct dettrain_tensor *tensors = malloc((state->tensor_count + 1) * sizeof *tensors);
    image->indices = calloc(state->tensor_count + 1, sizeof *image->indices);
    if (!tensors || !image->indices)
        return dettrain_set_error("out of memory");
    for (size_t i = 0; i < state->tensor_count; i++) {
        if (copiers[i] != copier)
            continue;
        tensors[image->count] = state->tensors[i];
        image->indices[image->count++] = i;
        if (source_has_trait(source, i, DETTRAIN_TENSOR_ON_GPU))
            layout->gpu_bytes += (size_t)dettrain_tensor_bytes(&state->tensors[i]);
    }
    if (kind == PART_SHARE && image->count == 0)
        return 0;

    bool lacks_some = kind == PART_OWN && image->count < state->tensor_count;
    AUTO_FREE char *names =
        lacks_some ? part_list_names(state->tensors, state->tensor_count) : NULL;
    if (lacks_some && !names)
        return dettrain_set_error("out of memory");
    bool replicated = source->options->flags & DETTRAIN_SAVE_REPLICATED;
    const char *metadata[] = {PART_NAMES, names, PART_REPLICATED, replicated ? "all" : NULL, NULL};
    struct dettrain_state content = {state->step, tensors, image->count,
                                     kind == PART_OWN ? state->note : NULL};
    if (safetensors_plan_checked(&content, metadata, &image->plan, client_error()) < 0)
        return -1;
    image->start = roundup(layout->size, PART_ALIGNMENT);
    layout->size = image->start + image->plan.file_size;
    return 0;
}

static json_t *announcement(const struct source *source, const struct layout *layout,
                            int64_t buffer_id)
{
    return json_pack("{ss sI sb sI s[II] so*}", "type", "save", "step",
                     (json_int_t)source->state->step, "keep",
                     source->options->flags & DETTRAIN_SAVE_KEEP, "buffer", (json_int_t)buffer_id,
                     "bytes", (json_int_t)layout->images[PART_OWN].plan.file_size,
                     (json_int_t)layout->images[PART_SHARE].plan.file_size, "iterations",
                     report_iterations(source->run));
}

static int save_in_memory(const struct source *source, const struct layout *layout,
                          struct save_buffer *buffer)
{
    struct dettrain *run = source->run;
    if (layout->gpu_bytes) {
        buffer->pinned =
            buffer->pinned || gpu_pin(run->gpu, buffer->memory.bytes, buffer->memory.size);
        gpu_borrow(run->gpu, layout->gpu_bytes);
    }
    for (const struct image *image = layout->images; image < layout->images + PART_KINDS; image++) {
        const struct safetensors_plan *plan = &image->plan;
        char *file = (char *)buffer->memory.bytes + image->start;
        if (plan->header)
            memcpy(file, plan->header, plan->header_size);
        for (size_t i = 0; i < image->count; i++) {
            size_t next = plan->order[i];
            if (source_copy(source, image->indices[next], file + plan->offsets[next]) < 0)
                return -1;
        }
    }
    json_t *head = announcement(source, layout, buffer->id);
    if ((layout->gpu_bytes ? gpu_hand_over(run->gpu, head, buffer->fd)
                           : client_send(run, head, NULL, 0, buffer->fd)) < 0)
        return -1;
    buffer->with_agent = true;
    return 0;
}

static int add_to_file(void *writer, const void *bytes, size_t size)
{
    return part_writer_add(writer, bytes, size);
}

static json_t *write_image(const struct source *source, const struct image *image,
                           enum part_kind kind)
{
    const struct safetensors_plan *plan = &image->plan;
    struct part_writer *writer = part_writer_open(source->run->draft, kind, source->run->info.rank,
                                                  plan->file_size, client_error());
    if (!writer)
        return NULL;
    int result = part_writer_add(writer, plan->header, plan->header_size);
    for (size_t i = 0; i < image->count && result == 0; i++)
        result = source_read(source, image->indices[plan->order[i]], add_to_file, writer);
    return part_writer_close(writer, client_error());
}

static int save_in_storage(const struct source *source, const struct layout *layout)
{
    struct dettrain *run = source->run;
    if (!run->said_short_of_room)
        say("rank %d is short of memory for a copy of its %.0f MB of state, so it writes saves "
            "straight to storage, and training waits for that",
            run->info.rank, (double)layout->size / 1e6);
    run->said_short_of_room = true;
    json_auto_t *files = json_array();
    if (!files)
        return dettrain_set_error("out of memory");
    if (directory_open_draft(run, source->state->step) < 0)
        return -1;
    for (int kind = 0; kind < PART_KINDS; kind++) {
        const struct image *image = &layout->images[kind];
        if (image->plan.header && json_array_append_new(files, write_image(source, image, kind))) {
            directory_clear(run);
            return -1;
        }
    }
    return directory_hand_over(run, source->options->flags, json_incref(files));
}

static int save(const struct source *source)
{
    struct dettrain *run = source->run;
    __attribute__((cleanup(layout_clear))) struct layout layout = {0};
    if (source->state->tensor_count == 0 && !source->state->note)
        return client_send(run, announcement(source, &layout, 0), NULL, 0, -1);

    AUTO_FREE int *copiers = calloc(source->state->tensor_count + 1, sizeof *copiers);
    if (!copiers)
        return dettrain_set_error("out of memory");
    struct save_buffer *buffer;
    if (shares_assign(run, source, copiers) < 0 ||
        plan_image(source, copiers, PART_OWN, &layout) < 0 ||
        plan_image(source, copiers, PART_SHARE, &layout) < 0 ||
        buffers_get(run, layout.size, &buffer) < 0)
        return -1;
    return buffer ? save_in_memory(source, &layout, buffer) : save_in_storage(source, &layout);
}

int dettrain_save_with(struct dettrain *run, const struct dettrain_state *state,
                       const struct dettrain_save_options *options)
{
    if (state->step < 0)
        return dettrain_set_error("cannot save at the negative step %lld", (long long)state->step);
    if (safetensors_check(state, client_error()) < 0)
        return -1;
    if (run->socket < 0)
        return 0;
    directory_clear(run);

    struct source source = {run, state, options};
    bool uses_gpu = false;
    for (size_t i = 0; i < state->tensor_count && !uses_gpu; i++)
        uses_gpu = source_has_trait(&source, i, DETTRAIN_TENSOR_ON_GPU);
    if (gpu_finish(run) < 0 || (uses_gpu && gpu_enter(run, options) < 0))
        return -1;
    int result = save(&source);
    if (uses_gpu)
        gpu_leave(run->gpu);
    if (result == 0) {
        run->has_saved = true;
        restore_clear(run);
    }
    return result;
}

int dettrain_save(struct dettrain *run, const struct dettrain_state *state, int flags,
                  dettrain_copy_fn *copy, void *copy_context)
{
    struct dettrain_save_options options = {.flags = flags, .copy = copy, .context = copy_context};
    return dettrain_save_with(run, state, &options);
}
