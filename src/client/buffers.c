/* The memory that saves are copied into. The agent gets a buffer's descriptor, so it outlives this
 * process, and tells us when it may be filled again. */
#include "client/client.h"

#include "util/alloc.h"
#include "util/clock.h"
#include "util/say.h"

#include <sys/mman.h>
#include <sys/stat.h>

/* Spare room, so that a note that grows by a digit does not cost a new mapping. */
enum { SLACK_BYTES = 64 << 10 };

static const double ROOM_CHECK_PERIOD_S = 1, SILENT_WAIT_S = 10;

static void discard(struct dettrain *run, struct save_buffer *buffer)
{
    if (buffer->pinned)
        gpu_unpin(run->gpu, buffer->memory.bytes);
    client_unmap(&buffer->memory);
    /* Children such as data loaders have the descriptor too. */
    if (!buffer->with_agent)
        (void)!ftruncate(buffer->fd, 0);
    close(buffer->fd);
    *buffer = run->buffers[--run->buffer_count];
}

void buffers_clear(struct dettrain *run)
{
    while (run->buffer_count > 0)
        discard(run, &run->buffers[0]);
}

void buffers_release(struct dettrain *run, int64_t buffer_id)
{
    for (int i = 0; i < run->buffer_count; i++)
        if (run->buffers[i].id == buffer_id)
            run->buffers[i].with_agent = false;
}

/* Takes at most half of what is left, since the job may yet grow. */
static struct save_buffer *add(struct dettrain *run, size_t size)
{
    size += SLACK_BYTES;
    if (run->buffer_count == SAVE_BUFFERS_MAX || size > room_per_rank(run) / 2)
        return NULL;
    struct stat status;
    struct mapping memory;
    int fd = memfd_create("dettrain-save", MFD_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0 || ftruncate(fd, (off_t)size) < 0 ||
        client_map(fd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, &memory) < 0) {
        release_descriptor(&fd);
        return NULL;
    }
    madvise(memory.bytes, memory.size, MADV_DONTFORK);
    struct save_buffer *buffer = &run->buffers[run->buffer_count++];
    *buffer = (struct save_buffer){.fd = fd, .id = (int64_t)status.st_ino, .memory = memory};
    return buffer;
}

/* Whether the job has grown into the room that was left to it. */
static bool is_crowded(struct dettrain *run, size_t size)
{
    double now_s = clock_steady_s();
    if (now_s < run->room_checked_s + ROOM_CHECK_PERIOD_S)
        return false;
    if (room_per_rank(run) < size / 2)
        return true;
    run->room_checked_s = now_s;
    return false;
}

static struct save_buffer *find_free(struct dettrain *run, size_t size)
{
    for (int i = run->buffer_count - 1; i >= 0; i--) {
        struct save_buffer *buffer = &run->buffers[i];
        if (buffer->with_agent)
            continue;
        if (size <= buffer->memory.size && !is_crowded(run, size))
            return buffer;
        discard(run, buffer);
    }
    return NULL;
}

static int await_release(struct dettrain *run)
{
    int released = client_await(run, "release", run->said_waiting ? -1 : SILENT_WAIT_S, NULL);
    if (released != 0)
        return released;
    say("rank %d has waited %g s for its earlier saves to be stored: storage is slow%s",
        run->info.rank, SILENT_WAIT_S,
        run->info.size > 1 ? ", or another rank has not made them; every rank must save" : "");
    run->said_waiting = true;
    return client_await(run, "release", -1, NULL);
}

int buffers_get(struct dettrain *run, size_t size, struct save_buffer **buffer)
{
    for (int released = client_await(run, "release", 0, NULL);; released = await_release(run)) {
        while (released == 1)
            released = client_await(run, "release", 0, NULL);
        if (released < 0)
            return -1;
        *buffer = find_free(run, size);
        if (!*buffer)
            *buffer = add(run, size);
        /* The agent holds on to the newest save, but lets go of any other in time. */
        if (*buffer || run->buffer_count < 2)
            return 0;
    }
}
