/* The network, in the manner of cluster/link.h: messages come in order, however late. */
#ifndef SIM_NET_H
#define SIM_NET_H

#include "engine.h"

/* Gets each message but pings, for which it gets this; then NULL when the link is lost. */
typedef void link_fn(void *context, json_t *message);
#define PING json_true()

void link_deliver_to(struct link *link, link_fn *fn, void *context);
void link_keep_alive(struct link *link);
/* Takes `message`. */
void link_send(struct link *link, json_t *message);
int link_silent_ticks(const struct link *link);
/* Accepts NULL. */
void link_close(struct link *link);
void link_pair(struct host *host, struct link *ends[2]);

/* The kernel closes the links of a process that has ended. */
void links_close_all(struct host *host);

/* A dialer's gets NULL if it failed. */
typedef void link_ready_fn(void *context, struct link *link);

/* Callers wait until it has an `accept`. */
struct port {
    struct host *host;
    int number;
    bool closed;
    link_ready_fn *accept;
    void *context;
    struct port *earlier;
};

void net_begin(void);
struct port *port_open(struct host *host);

struct dialer {
    struct host *host;
    const struct port *port;
    link_ready_fn *fn;
    void *context;
    double give_up_s;
    bool refused;
    struct timer timer; /* set while it dials */
};

void dialer_start(struct dialer *dialer, struct host *host, int port, link_ready_fn *fn,
                  void *context);

#endif
