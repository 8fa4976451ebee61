/* The leader's side of small collectives: it gathers the parts of each, and hands the whole to
 * every agent that gave one. Workers' messages, PMIx fences and a group's start all use this.
 *
 *   exchange {trial, attempt, tag, index, count, to_root} + bytes
 *   exchanged {trial, attempt, tag} + all parts, as items; with to_root, empty but for part 0's
 * agent
 *   exchange {trial, attempt, tag, index, count, absent}   the rank `absent` has exited instead
 */
#ifndef AGENT_EXCHANGE_H
#define AGENT_EXCHANGE_H

#include "format/frame.h"

struct exchanges;

/* `send` takes `head`. */
typedef void exchange_send_fn(void *context, int agent, json_t *head, const void *body,
                              size_t size);

struct exchanges *exchanges_create(exchange_send_fn *send, void *context);
void exchanges_destroy(struct exchanges *exchanges);

/* Returns a new event for the controller if ranks now wait for one that has exited; else NULL. */
json_t *exchanges_add(struct exchanges *exchanges, int agent, const struct frame *part);

/* Drops what a trial's ended attempt left unfinished. */
void exchanges_forget(struct exchanges *exchanges, int trial);

#endif
