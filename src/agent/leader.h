/* What the leading agent does beyond being an agent. */
#ifndef AGENT_LEADER_H
#define AGENT_LEADER_H

#include "agent/exchange.h"
#include "agent/internal.h"
#include "agent/job.h"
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
    struct slurm_job *job;
    char *failure; /* from leader_abort */
    int failure_status;
    bool ended, deposed;
    struct leader
        *earlier; /* a term of this agent that was cut short; its lanes may still be busy */
};

/* takeover.c */

/* Opens the run and starts leading it. Returns an exit status. */
int leader_start(struct agent *agent, struct error *err);

/* Replacing a leader, in three steps, of which the second blocks. The third frees it, and leads if
 * the claim was won. */
struct takeover *takeover_create(struct agent *agent, int last_segment, int opened, int predecessor,
                                 double predecessor_wait_s);
void takeover_claim(struct takeover *takeover);
void takeover_finish(struct takeover *takeover);

/* leader.c */

/* Takes `run` and `first_event`, and becomes agent->leader. */
struct leader *leader_create(struct agent *agent, const struct experiment *experiment,
                             const struct opened_run *run, json_t *first_event);
void leader_on_message(struct leader *leader, int agent, const struct frame *frame);

/* Ends the run as failed. */
void leader_abort(struct leader *leader, int status, const char *reason);

/* Leaves the run to another leader. */
void leader_step_down(struct leader *leader, const char *reason);

int leader_exit_status(const struct run_state *state);

/* These accept NULL. Call the first once this agent has written all that it had. */
void leader_wind_up(struct leader *leader);
bool leader_is_leading(const struct leader *leader);
bool leader_has_company(const struct leader *leader);
bool leader_is_done(const struct leader *leader);
void leader_destroy(struct leader *leader);

/* members.c and parties.c: the agents of the run, and the links to them */

/* Takes `socket`. */
void members_open(struct leader *leader, int socket, const unsigned char key[LINK_KEY_BYTES]);
void parties_await_launch(struct leader *leader);
void members_await_return(struct leader *leader, int predecessor, double predecessor_wait_s);
void members_on_tick(struct leader *leader);
void members_attach_self(struct leader *leader);
/* An exchange_send_fn, with a struct leader. */
void members_send(void *leader, int agent, json_t *head, const void *body, size_t size);
void members_dismiss(struct leader *leader, int status);
void members_drop_all(struct members *members);
bool members_have_left(const struct members *members);
void members_destroy(struct members *members);

#endif
