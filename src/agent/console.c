#include "agent/console.h"

#include "loop/loop.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/lines.h"
#include "util/say.h"

#include <event2/buffer.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* Text for one descriptor, in the order in which it was given. */
struct batch {
    struct console *console;
    int fd;
    struct evbuffer *text;
    size_t size;
};

struct console {
    struct lane *lane;
    struct batch *filling;
    size_t backlog;
    struct line_cursor cursors[2];
    bool one_file, live;
    bool status_shown;

    double patience_s; /* 0 if endless */
    struct watch *stall;
    bool stuck;
    lane_fn *on_progress;
    void *context;
};

static const char ERASE_LINE[] = "\r\033[K";

static void write_batch(void *job)
{
    struct batch *batch = job;
    /* If the reader has gone, the logs still have it. */
    file_write_all(batch->fd, evbuffer_pullup(batch->text, -1), batch->size);
}

static void submit(struct console *console);

static void batch_written(void *job)
{
    struct batch *batch = job;
    struct console *console = batch->console;
    console->backlog -= batch->size;
    evbuffer_free(batch->text);
    free(batch);
    watch_stop(console->stall);
    if (console->patience_s && !lane_is_idle(console->lane))
        watch_after(console->stall, console->patience_s);
    if (console->stuck) {
        console->stuck = false;
        say("output was dropped here while it could not be written; dettrain logs has it");
    }
    submit(console);
}

static void submit(struct console *console)
{
    if (console->filling && console->patience_s)
        watch_within(console->stall, console->patience_s);
    if (console->filling)
        lane_submit(console->lane, write_batch, batch_written, console->filling);
    console->filling = NULL;
}

static void put(struct console *console, int fd, const char *bytes, size_t size)
{
    if (console->stuck)
        return;
    if (console->filling && console->filling->fd != fd)
        submit(console);
    if (!console->filling) {
        console->filling = xmalloc(sizeof *console->filling);
        *console->filling = (struct batch){console, fd, evbuffer_new(), 0};
    }
    evbuffer_add(console->filling->text, bytes, size);
    console->filling->size += size;
    console->backlog += size;
}

static void submit_if_idle(struct console *console)
{
    if (lane_is_idle(console->lane))
        submit(console);
}

static struct line_cursor *cursor_of(struct console *console, int fd)
{
    return &console->cursors[console->one_file ? 0 : fd - 1];
}

static void erase_status(struct console *console)
{
    if (console->status_shown)
        put(console, STDERR_FILENO, ERASE_LINE, strlen(ERASE_LINE));
    console->status_shown = false;
}

struct destination {
    struct console *console;
    int fd;
};

static void put_there(void *context, const char *bytes, size_t size)
{
    const struct destination *to = context;
    put(to->console, to->fd, bytes, size);
}

void console_write(struct console *console, int fd, const void *source, const char *tag,
                   const char *bytes, size_t size)
{
    erase_status(console);
    struct line_sink sink = {put_there, &(struct destination){console, fd}};
    lines_write(cursor_of(console, fd), sink, (uintptr_t)source, tag, bytes, size);
    submit_if_idle(console);
}

void console_show_status(struct console *console, const char *text)
{
    erase_status(console);
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    /* A line that wraps cannot be erased. */
    size_t width = window.ws_col > 1 ? window.ws_col - 1U : 79;
    if (text && console->live && !cursor_of(console, STDERR_FILENO)->owner) {
        put(console, STDERR_FILENO, text, strnlen(text, width));
        console->status_shown = true;
    }
    submit_if_idle(console);
}

static void write_message(void *context, const char *line)
{
    console_write(context, STDERR_FILENO, context, "", line, strlen(line));
}

static void on_stall(void *context)
{
    struct console *console = context;
    console->stuck = true;
    console->on_progress(console->context);
}

void console_set_patience(struct console *console, double patience_s)
{
    console->patience_s = patience_s;
}

struct console *console_create(lane_fn *on_progress, void *context)
{
    struct console *console = xcalloc(1, sizeof *console);
    struct stat out;
    struct stat err;
    console->one_file = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
                        out.st_dev == err.st_dev && out.st_ino == err.st_ino;
    console->live = isatty(STDERR_FILENO);
    console->on_progress = on_progress;
    console->context = context;
    console->stall = watch_timer(on_stall, console);
    console->lane = lane_create();
    lane_on_progress(console->lane, on_progress, context);
    say_through(write_message, console);
    return console;
}

void console_destroy(struct console *console)
{
    say_through(NULL, NULL);
    if (console->backlog)
        return;
    lane_destroy(console->lane);
    watch_destroy(console->stall);
    free(console);
}

bool console_is_live(const struct console *console)
{
    return console->live;
}

size_t console_backlog(const struct console *console)
{
    return console->stuck ? 0 : console->backlog;
}
