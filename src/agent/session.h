/* The agent's side of libdettrain. */
#ifndef AGENT_SESSION_H
#define AGENT_SESSION_H

#include "agent/internal.h"
#include "format/worker.h"

struct group;
struct worker;

/* session.c */
int sessions_open(struct agent *agent, struct error *err);
void sessions_close(struct agent *agent);
/* Takes `head`. Does nothing if the worker is not connected. */
void session_send(struct worker *worker, json_t *head, const void *body, size_t size);
/* Handles whatever the worker has sent, and disconnects it. */
void session_end(struct worker *worker);

/* The saves that this agent holds: see agent/shelf.h. */
void shelf_hold(struct agent *agent, const struct frame *frame);
void shelf_write(struct agent *agent, const struct frame *frame);
/* Finds and verifies the attempt's origin and makes the trial's directory, then calls
 * group_prepared. */
void shelf_prepare(struct group *group);
void shelf_clear(struct agent *agent);

/* For a worker that has exited with success: ranks that wait for it now fail the attempt. */
void session_leave_collectives(struct worker *worker);

#endif
