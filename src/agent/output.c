#include "agent/output.h"

#include "loop/loop.h"
#include "util/alloc.h"

#include <event2/buffer.h>
#include <fcntl.h>
#include <string.h>

enum { LINE_BYTES_MAX = 4 << 20, BACKLOG_BYTES_MAX = 16 << 20 };

struct output {
    struct output_spec spec;
    char *tag;
    int fd;
    struct watch *readable;
    struct evbuffer *held; /* the start of a line */
    bool redrawing;        /* the current line has a carriage return, so it may never end */
    bool closed;
};

static void pass_on(struct output *output, const char *bytes, size_t size)
{
    if (size == 0)
        return;
    if (output->spec.console)
        console_write(output->spec.console, output->spec.source.fd, output, output->tag, bytes,
                      size);
    recorder_add(output->spec.recorder, STREAM_LOGS, output->spec.source, bytes, size);
}

static void release_held(struct output *output)
{
    size_t size = evbuffer_get_length(output->held);
    pass_on(output, (const char *)evbuffer_pullup(output->held, -1), size);
    evbuffer_drain(output->held, size);
}

static void take(struct output *output, const char *bytes, size_t size)
{
    if (output->spec.tap)
        output->spec.tap(output->spec.context, output->spec.source.fd, bytes, size);
    const char *newline = memrchr(bytes, '\n', size);
    size_t whole = newline ? (size_t)(newline + 1 - bytes) : 0;
    output->redrawing =
        (output->redrawing && !newline) || memchr(bytes + whole, '\r', size - whole);
    if (!*output->tag || output->redrawing || evbuffer_get_length(output->held) > LINE_BYTES_MAX)
        whole = size;
    evbuffer_add(output->held, bytes, whole);
    if (whole)
        release_held(output);
    evbuffer_add(output->held, bytes + whole, size - whole);
}

static bool read_once(struct output *output)
{
    char bytes[64 << 10];
    ssize_t got = TEMP_FAILURE_RETRY(read(output->fd, bytes, sizeof bytes));
    if (got > 0)
        take(output, bytes, (size_t)got);
    else if (got == 0 || errno != EAGAIN)
        output->closed = true;
    return got > 0;
}

static bool wants_input(const struct output *output)
{
    return !output->closed &&
           (!output->spec.console || console_backlog(output->spec.console) < BACKLOG_BYTES_MAX) &&
           recorder_backlog(output->spec.recorder) < BACKLOG_BYTES_MAX;
}

static void on_readable(void *context)
{
    struct output *output = context;
    read_once(output);
    if (!wants_input(output))
        watch_stop(output->readable);
}

void output_resume(struct output *output)
{
    if (output && wants_input(output))
        watch_start(output->readable);
}

struct output *output_create(const struct output_spec *spec, int *write_fd, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        error_sys(err, "cannot make a pipe");
        return NULL;
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *write_fd = ends[1];
    struct output *output = xmalloc(sizeof *output);
    *output = (struct output){.spec = *spec,
                              .tag = xstrdup(spec->tag),
                              .fd = ends[0],
                              .readable = watch_readable(ends[0], on_readable, output),
                              .held = evbuffer_new()};
    return output;
}

void output_drain(struct output *output)
{
    /* Bounded, in case a process is still writing. */
    for (int reads = 0; output && reads < 64 && read_once(output); reads++)
        continue;
}

void output_interject(struct output *output, const char *lines)
{
    if (output)
        pass_on(output, lines, strlen(lines));
}

void output_destroy(struct output *output)
{
    if (!output)
        return;
    output_drain(output);
    bool unfinished = evbuffer_get_length(output->held) > 0 || output->redrawing;
    release_held(output);
    if (unfinished && *output->tag && output->spec.console)
        console_write(output->spec.console, output->spec.source.fd, output, output->tag, "\n", 1);
    watch_destroy(output->readable);
    evbuffer_free(output->held);
    close(output->fd);
    free(output->tag);
    free(output);
}
