#include "cluster/link.h"

#include "cluster/address.h"
#include "loop/channel.h"
#include "loop/loop.h"
#include "util/alloc.h"
#include "util/json.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>

/* Silence is counted in ticks, not seconds, so that a pause of our own is not held against a peer.
 */
enum { TICKS_PER_TIMEOUT = 8 };

const char LINK_SILENT[] = "it was silent for timeouts.node";

struct link {
    struct bufferevent *stream;
    link_fn *fn; /* NULL once lost or destroyed */
    void *context;
    const char *fault;
    struct watch *tick;
    double tick_s;
    int silent_ticks;
    bool delivering, destroyed;
};

static void lose(struct link *link, const char *fault)
{
    link_fn *fn = link->fn;
    link->fn = NULL;
    link->fault = fault;
    watch_stop(link->tick);
    bufferevent_disable(link->stream, EV_READ | EV_WRITE);
    if (fn)
        fn(link->context, NULL);
}

/* Returns false if the link is gone. */
static bool deliver(struct link *link)
{
    link->silent_ticks = 0;
    link->delivering = true;
    struct evbuffer *input = bufferevent_get_input(link->stream);
    struct frame frame;
    bool wants_fd;
    int taken = 0;
    while (link->fn && (taken = channel_take_frame(input, &frame, &wants_fd)) == 1) {
        link->fn(link->context, &frame);
        frame_clear(&frame);
    }
    if (taken < 0)
        lose(link, "it sent a malformed message");
    link->delivering = false;
    if (!link->destroyed)
        return true;
    link_destroy(link);
    return false;
}

static void on_input(struct bufferevent *stream, void *link)
{
    (void)stream;
    deliver(link);
}

static void on_event(struct bufferevent *stream, short what, void *link)
{
    (void)stream;
    if ((what & (BEV_EVENT_EOF | BEV_EVENT_ERROR)) && deliver(link))
        lose(link, "its connection closed");
}

static void on_tick(void *context)
{
    struct link *link = context;
    if (link->silent_ticks++ == TICKS_PER_TIMEOUT) {
        lose(link, LINK_SILENT);
        return;
    }
    link_send(link, json_pack("{ss}", "type", "ping"), NULL, 0);
    watch_after(link->tick, link->tick_s);
}

struct link *link_wrap(struct bufferevent *stream)
{
    struct link *link = xmalloc(sizeof *link);
    *link = (struct link){.stream = stream, .tick = watch_timer(on_tick, link)};
    bufferevent_set_timeouts(stream, NULL, NULL);
    bufferevent_setcb(stream, on_input, NULL, on_event, link);
    return link;
}

void link_pair(struct link *ends[2])
{
    struct bufferevent *streams[2];
    bufferevent_pair_new(loop_base(), BEV_OPT_DEFER_CALLBACKS, streams);
    ends[0] = link_wrap(streams[0]);
    ends[1] = link_wrap(streams[1]);
}

void link_deliver_to(struct link *link, link_fn *fn, void *context)
{
    link->fn = fn;
    link->context = context;
    bufferevent_enable(link->stream, EV_READ | EV_WRITE);
    bufferevent_trigger(link->stream, EV_READ, BEV_TRIG_DEFER_CALLBACKS);
}

void link_keep_alive(struct link *link, double timeout_s)
{
    link->tick_s = timeout_s / TICKS_PER_TIMEOUT;
    watch_after(link->tick, link->tick_s);
}

void link_send(struct link *link, json_t *head, const void *body, size_t size)
{
    size_t total;
    AUTO_FREE char *bytes = frame_encode(&(struct frame){head, (void *)body, size, -1}, &total);
    json_decref(head);
    if (!bytes || bufferevent_write(link->stream, bytes, total) < 0)
        bufferevent_trigger_event(link->stream, BEV_EVENT_ERROR, BEV_TRIG_DEFER_CALLBACKS);
}

int link_silent_ticks(const struct link *link)
{
    return link->silent_ticks;
}

const char *link_fault(const struct link *link)
{
    return link->fault;
}

char *link_address(const struct link *link, bool peer)
{
    return address_of_socket(bufferevent_getfd(link->stream), peer);
}

void link_destroy(struct link *link)
{
    if (!link)
        return;
    link->fn = NULL;
    link->destroyed = true;
    if (link->delivering)
        return;
    watch_destroy(link->tick);
    bufferevent_free(link->stream);
    free(link);
}
