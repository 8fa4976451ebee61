/* Links between agents: frames over TLS 1.3, with the run's key as the only credential. */
#ifndef CLUSTER_LINK_H
#define CLUSTER_LINK_H

#include "format/frame.h"

enum { LINK_KEY_BYTES = 32 };

struct link;

/* Gets each frame, then NULL once when the link is lost. It may destroy the link. */
typedef void link_fn(void *context, const struct frame *frame);

/* Nothing is delivered before this. */
void link_deliver_to(struct link *link, link_fn *fn, void *context);

/* Sends a `ping` every eighth of the timeout, and counts it as lost when the peer is silent for
 * `timeout_s`. */
void link_keep_alive(struct link *link, double timeout_s);

/* Takes `head`. */
void link_send(struct link *link, json_t *head, const void *body, size_t size);

/* How many pings it has sent since it last heard the peer. */
int link_silent_ticks(const struct link *link);

/* Why it was lost. */
const char *link_fault(const struct link *link);
extern const char LINK_SILENT[];

/* The address of one end. The caller frees it. */
char *link_address(const struct link *link, bool peer);

void link_destroy(struct link *link);

/* Two ends in one process, for the leader's own agent. */
void link_pair(struct link *ends[2]);

struct bufferevent;
struct link *link_wrap(struct bufferevent *stream);

/* link_setup.c */

/* Gets a link whose peer has proved that it has the key. From a dialer, it may instead get NULL and
 * the reason. */
typedef void link_ready_fn(void *context, struct link *link, const char *fault);

struct listener;

/* Takes `socket`, which is bound. */
struct listener *listener_create(int socket, const unsigned char key[LINK_KEY_BYTES],
                                 link_ready_fn *fn, void *context);
void listener_destroy(struct listener *listener);

struct dialer;

/* Tries the addresses in order, overlapping, then calls `fn`, which must destroy the dialer. */
struct dialer *dialer_create(const json_t *addresses, int port,
                             const unsigned char key[LINK_KEY_BYTES], link_ready_fn *fn,
                             void *context);
/* Whether a node answered that no agent of this run listens there. */
bool dialer_was_refused(const struct dialer *dialer);
void dialer_destroy(struct dialer *dialer);

#endif
