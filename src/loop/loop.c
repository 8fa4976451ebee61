#include "loop/loop.h"

#include "util/alloc.h"
#include "util/clock.h"
#include "util/say.h"

#include <event2/event.h>
#include <math.h>

struct watch {
    struct event *event;
    watch_fn *fn;
    void *context;
    double due_s;
};

struct event_base *loop_base(void)
{
    static struct event_base *base;
    if (!base)
        base = event_base_new();
    if (!base) {
        say("cannot start an event loop");
        exit(STATUS_FAILED);
    }
    return base;
}

void loop_run(void)
{
    event_base_loop(loop_base(), EVLOOP_NO_EXIT_ON_EMPTY);
}

void loop_quit(void)
{
    event_base_loopexit(loop_base(), NULL);
}

static void fire(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct watch *watch = argument;
    watch->due_s = INFINITY;
    watch->fn(watch->context);
}

static struct watch *create(int fd, short what, watch_fn *fn, void *context)
{
    struct watch *watch = xmalloc(sizeof *watch);
    *watch = (struct watch){event_new(loop_base(), fd, what, fire, watch), fn, context, INFINITY};
    return watch;
}

struct watch *watch_readable(int fd, watch_fn *fn, void *context)
{
    struct watch *watch = create(fd, EV_READ | EV_PERSIST, fn, context);
    watch_start(watch);
    return watch;
}

struct watch *watch_signal(int number, watch_fn *fn, void *context)
{
    struct watch *watch = create(number, EV_SIGNAL | EV_PERSIST, fn, context);
    watch_start(watch);
    return watch;
}

struct watch *watch_writable(int fd, watch_fn *fn, void *context)
{
    return create(fd, EV_WRITE | EV_PERSIST, fn, context);
}

struct watch *watch_timer(watch_fn *fn, void *context)
{
    return create(-1, 0, fn, context);
}

void watch_start(struct watch *watch)
{
    event_add(watch->event, NULL);
}

void watch_stop(struct watch *watch)
{
    watch->due_s = INFINITY;
    event_del(watch->event);
}

void watch_after(struct watch *timer, double delay_s)
{
    struct timeval delay = clock_timeval(delay_s);
    timer->due_s = clock_steady_s() + delay_s;
    event_add(timer->event, &delay);
}

void watch_within(struct watch *timer, double delay_s)
{
    if (clock_steady_s() + delay_s < timer->due_s)
        watch_after(timer, delay_s);
}

void watch_destroy(struct watch *watch)
{
    if (watch)
        event_free(watch->event);
    free(watch);
}
