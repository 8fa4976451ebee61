/* What the leading agent does beyond being an agent. */
#ifndef AGENT_LEADER_H
#define AGENT_LEADER_H

#include "agent/exchange.h"
#include "agent/internal.h"
#include "agent/progress.h"
#include "agent/remote.h"
#include "agent/scribe.h"

struct leader {
    struct agent *agent;
    const struct experiment *experiment;
    struct opened_run run;
    struct scribe *scribe;
    struct exchanges *exchanges;
    struct progress *progress;
    struct members *members;
struct remote *remote;
    char *failure; /* from leader_abort */
    int failure_status;
    bool ended;
};

/* leader.c */

/* Opens the run and starts leading it. Returns an exit status. */
int leader_start(struct agent *agent, struct error *err);

/* These accept NULL. Call the first once this agent has written all that it had. */
void leader_wind_up(struct leader *leader);
bool leader_is_done(const struct leader *leader);
void leader_destroy(struct leader *leader);

void leader_on_message(struct leader *leader, int agent, const struct frame *frame);

/* Ends the run as failed. */
void leader_abort(struct leader *leader, int status, const char *reason);

/* members.c: the agents of the run, and the links to them */

/* Takes `socket`, and waits for every task of the launch. */
void members_open(struct leader *leader, int socket, const unsigned char key[LINK_KEY_BYTES]);
/* An exchange_send_fn, with a struct leader. */
void members_send(void *leader, int agent, json_t *head, const void *body, size_t size);
void members_dismiss(struct leader *leader, int status);
bool members_have_left(const struct members *members);
void members_destroy(struct members *members);

#endif
