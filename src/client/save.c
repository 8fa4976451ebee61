/* A save is the image of a safetensors file in anonymous memory. The agent gets its descriptor, so
 * it outlives this process, and tells us when it may be filled again. */
#include "client/client.h"

#include "util/alloc.h"
#include "util/json.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Spare room, so that a note that grows by a digit does not cost a new mapping. */
enum { BUFFER_SLACK_BYTES = 64 << 10 };

static void unmap(struct mapping *mapping)
{
    if (mapping->bytes)
        munmap(mapping->bytes, mapping->size);
    *mapping = (struct mapping){0};
}

static void drop_restored(struct dettrain *run)
{
    safetensors_view_clear(&run->restored_view);
    unmap(&run->restored);
}

void save_clear(struct dettrain *run)
{
    drop_restored(run);
    for (int i = 0; i < run->buffer_count; i++) {
        unmap(&run->buffers[i].memory);
        close(run->buffers[i].fd);
    }
}

void save_release(struct dettrain *run, int64_t buffer_id)
{
    for (int i = 0; i < run->buffer_count; i++)
        if (run->buffers[i].id == buffer_id)
            run->buffers[i].with_agent = false;
}

static struct save_buffer *add_buffer(struct dettrain *run)
{
    struct stat status;
    int fd = memfd_create("dettrain-save", MFD_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0) {
        error_sys(client_error(), "cannot get memory for a save");
        release_descriptor(&fd);
        return NULL;
    }
    struct save_buffer *buffer = &run->buffers[run->buffer_count++];
    *buffer = (struct save_buffer){.fd = fd, .id = (int64_t)status.st_ino};
    return buffer;
}

static struct save_buffer *find_free_buffer(struct dettrain *run)
{
    for (;;) {
        for (int i = 0; i < run->buffer_count; i++)
            if (!run->buffers[i].with_agent)
                return &run->buffers[i];
        bool can_add = run->buffer_count < SAVE_BUFFERS_MAX;
        int released = client_await(run, "release", can_add ? 0 : -1, NULL);
        if (released <= 0)
            return released == 0 ? add_buffer(run) : NULL;
    }
}

static int reserve(struct save_buffer *buffer, size_t size)
{
    if (buffer->memory.bytes && size <= buffer->memory.size)
        return 0;
    unmap(&buffer->memory);
    if (ftruncate(buffer->fd, (off_t)(size + BUFFER_SLACK_BYTES)) < 0)
        return error_sys(client_error(), "cannot get %zu bytes for a save", size);
    if (client_map(buffer->fd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, &buffer->memory))
        return -1;
    /* Children such as data loaders must not keep it alive. */
    madvise(buffer->memory.bytes, buffer->memory.size, MADV_DONTFORK);
    return 0;
}

static int copy_in(char *file, const struct dettrain_state *state,
                   const struct safetensors_plan *plan, dettrain_copy_fn *copy, void *context)
{
    memcpy(file, plan->header, plan->header_size);
    for (size_t i = 0; i < state->tensor_count; i++) {
        const struct dettrain_tensor *tensor = &state->tensors[i];
        size_t size = (size_t)dettrain_tensor_bytes(tensor);
        if (size && !copy)
            memcpy(file + plan->offsets[i], tensor->data, size);
        else if (size && copy(context, file + plan->offsets[i], tensor->data, size) < 0)
            return -1;
    }
    return 0;
}

static int hand_over(struct dettrain *run, int64_t step, int flags, struct save_buffer *buffer,
                     size_t size)
{
    json_t *head = json_pack("{ss sI sb sI sI}", "type", "save", "step", (json_int_t)step, "keep",
                             flags & DETTRAIN_SAVE_KEEP, "buffer",
                             (json_int_t)(buffer ? buffer->id : 0), "bytes", (json_int_t)size);
    if (client_send(run, head, NULL, 0, buffer ? buffer->fd : -1) < 0)
        return -1;
    if (buffer)
        buffer->with_agent = true;
    return 0;
}

int dettrain_save(struct dettrain *run, const struct dettrain_state *state, int flags,
                  dettrain_copy_fn *copy, void *copy_context)
{
    if (state->step < 0)
        return dettrain_set_error("cannot save at the negative step %lld", (long long)state->step);
    if (state->tensor_count == 0 && !state->note)
        return hand_over(run, state->step, flags, NULL, 0);

    struct safetensors_plan plan;
    if (safetensors_plan(state, &plan, client_error()) < 0)
        return -1;
    bool failed = false;
    if (run->socket >= 0) {
        struct save_buffer *buffer = find_free_buffer(run);
        failed = !buffer || reserve(buffer, plan.file_size) < 0 ||
                 copy_in(buffer->memory.bytes, state, &plan, copy, copy_context) < 0 ||
                 hand_over(run, state->step, flags, buffer, plan.file_size) < 0;
    }
    safetensors_plan_clear(&plan);
    drop_restored(run);
    return failed ? -1 : 0;
}

static int open_restored(struct dettrain *run, const struct frame *reply,
                         struct dettrain_state *state)
{
    if (!json_at(reply->head, "step"))
        return 0;
    struct safetensors_view *view = &run->restored_view;
    if (reply->fd >= 0 &&
        (client_map(reply->fd, PROT_READ, MAP_PRIVATE, &run->restored) < 0 ||
         safetensors_parse(run->restored.bytes, run->restored.size, view, client_error()) < 0))
        return -1;
    *state = (struct dettrain_state){json_int64_at(reply->head, "step"), view->tensors, view->count,
                                     view->note};
    return 1;
}

int dettrain_restore(struct dettrain *run, struct dettrain_state *state)
{
    *state = (struct dettrain_state){0};
    if (run->socket < 0)
        return 0;
    drop_restored(run);
    struct frame reply;
    if (client_send(run, json_pack("{ss}", "type", "restore"), NULL, 0, -1) < 0 ||
        client_await(run, "restored", -1, &reply) != 1)
        return -1;
    int result = open_restored(run, &reply, state);
    frame_clear(&reply);
    return result;
}
