#include "net.h"

#include "faults.h"
#include "scenario.h"

#include <math.h>
#include <utlist.h>

enum { TICKS_PER_TIMEOUT = 8 };

/* One end. */
struct link {
    struct host *host;
    struct link *peer;
    json_t *incoming; /* a null is the end of the stream */
    link_fn *fn;      /* NULL once lost or closed */
    void *context;
    bool closed;
    int silent_ticks;
    struct timer arrival, tick;
    struct link *next;
};

static struct port *ports;

void net_begin(void)
{
    ports = NULL;
}

static double latency_s(void)
{
    return between(0, scenario.net_latency_s);
}

static double cut_from_until_s(const struct host *host, const struct host *other)
{
    bool cut = host->cut_from ? host->cut_from == other : other->cut_until_s != host->cut_until_s;
    return cut ? host->cut_until_s : 0;
}

/* How long until the two can talk; at most 0 if they can. */
static double outage_s(const struct host *a, const struct host *b)
{
    return fmax(cut_from_until_s(a, b), cut_from_until_s(b, a)) - now_s();
}

static void lose(struct link *link)
{
    link_fn *fn = link->fn;
    link->fn = NULL;
    timer_stop(&link->tick);
    fn(link->context, NULL);
}

static void deliver(void *context)
{
    struct link *link = context;
    double wait_s = outage_s(link->host, link->peer->host);
    if (link->peer->host->powered_off)
        return;
    if (wait_s > 0) {
        /* A later fault may end the outage sooner. */
        timer_after(&link->arrival, fmin(wait_s, scenario.timeout_s / 32) + latency_s());
        return;
    }
    link->silent_ticks = 0;
    while (link->fn && json_array_size(link->incoming)) {
        json_auto_t *message = json_incref(json_array_get(link->incoming, 0));
        json_array_remove(link->incoming, 0);
        if (json_is_object(message))
            faults_tempt(link->host);
        if (json_is_null(message))
            lose(link);
        else
            link->fn(link->context, message);
    }
}

void link_send(struct link *link, json_t *message)
{
    struct link *peer = link->peer;
    json_array_append_new(peer->incoming, message);
    if (!peer->arrival.ticket)
        timer_after(&peer->arrival, peer->host == link->host ? 0 : latency_s());
}

static void on_tick(void *context)
{
    struct link *link = context;
    if (link->silent_ticks++ == TICKS_PER_TIMEOUT) {
        lose(link);
        return;
    }
    link_send(link, PING);
    link_keep_alive(link);
}

void link_keep_alive(struct link *link)
{
    timer_after(&link->tick, scenario.timeout_s / TICKS_PER_TIMEOUT);
}

void link_deliver_to(struct link *link, link_fn *fn, void *context)
{
    link->fn = fn;
    link->context = context;
}

int link_silent_ticks(const struct link *link)
{
    return link->silent_ticks;
}

void link_close(struct link *link)
{
    if (!link || link->closed)
        return;
    link->closed = true;
    link->fn = NULL;
    timer_stop(&link->tick);
    if (link->peer->host != link->host)
        link_send(link, json_null());
}

void links_close_all(struct host *host)
{
    for (struct link *link = host->links; link; link = link->next)
        link_close(link);
}

static struct link *add_end(struct host *host)
{
    struct link *link = allocate(sizeof *link, NULL);
    *link = (struct link){.host = host,
                          .incoming = retain(json_array()),
                          .arrival = timer_for(host, deliver, link),
                          .tick = timer_for(host, on_tick, link)};
    LL_PREPEND(host->links, link);
    return link;
}

static void connect_hosts(struct host *a, struct host *b, struct link *ends[2])
{
    ends[0] = add_end(a);
    ends[1] = add_end(b);
    ends[0]->peer = ends[1];
    ends[1]->peer = ends[0];
}

void link_pair(struct host *host, struct link *ends[2])
{
    connect_hosts(host, host, ends);
}

struct port *port_open(struct host *host)
{
    struct port *port = allocate(sizeof *port, NULL);
    *port = (struct port){.host = host, .number = ports ? ports->number + 1 : 1, .earlier = ports};
    return ports = port;
}

static void try_to_connect(void *context)
{
    struct dialer *dialer = context;
    const struct port *port = dialer->port;
    bool reached = !port->host->powered_off && outage_s(dialer->host, port->host) <= 0;
    dialer->refused = reached && (port->closed || port->host->dead);
    if (dialer->refused || now_s() > dialer->give_up_s) {
        dialer->fn(dialer->context, NULL);
    } else if (reached && port->accept && port->host->paused_until_s <= now_s()) {
        struct link *ends[2];
        connect_hosts(port->host, dialer->host, ends);
        port->accept(port->context, ends[0]);
        dialer->fn(dialer->context, ends[1]);
    } else {
        timer_after(&dialer->timer, between(0, scenario.timeout_s / 32));
    }
}

void dialer_start(struct dialer *dialer, struct host *host, int port, link_ready_fn *fn,
                  void *context)
{
    *dialer = (struct dialer){.host = host,
                              .port = ports,
                              .fn = fn,
                              .context = context,
                              .give_up_s = now_s() + scenario.timeout_s,
                              .timer = timer_for(host, try_to_connect, dialer)};
    while (dialer->port->number != port)
        dialer->port = dialer->port->earlier;
    timer_after(&dialer->timer, latency_s());
}
