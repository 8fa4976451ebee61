/* The model of what a leading agent adds. */
#ifndef SIM_LEADER_H
#define SIM_LEADER_H

#include "agent.h"
#include "agent/exchange.h"
#include "control/succession.h"
#include "history.h"
#include "store/journal.h"

/* One term of one agent, from its claim on. */
struct leader {
    struct agent *agent;
    struct port *port;
    json_t *contact;
    int last_segment, predecessor;
    double predecessor_wait_s;

    struct journal *journal; /* NULL unless the claim was won */
    struct history history;
    struct scribe *scribe;
    struct members *members;
    struct exchanges *exchanges;
    bool ended, deposed;
};

/* takeover.c */

/* Opens the run for the launch of `first` and the agents after it. */
void takeover_open(struct agent *first);
struct leader *takeover_create(struct agent *agent, int last_segment,
                               const struct sighting *sighting, double predecessor_wait_s);
void takeover_claim(struct leader *leader);
void takeover_finish(struct leader *leader);

/* leader.c */

/* Takes `first_event`. */
void leader_begin(struct leader *leader, json_t *first_event);
void leader_on_message(struct leader *leader, int agent, json_t *message);
void leader_carry_out(struct leader *leader, json_t *command);
void leader_on_journal_failure(struct leader *leader, bool replaced);
void leader_step_down(struct leader *leader);
/* These accept NULL. */
bool leader_is_leading(const struct leader *leader);
bool leader_is_done(const struct leader *leader);

/* scribe.c */
struct scribe *scribe_create(struct leader *leader);
/* Takes `event`. */
void scribe_submit(struct scribe *scribe, json_t *event);
void scribe_defer(struct scribe *scribe, json_t *command);
void scribe_halt(struct scribe *scribe);
bool scribe_is_idle(const struct scribe *scribe);
double scribe_unconfirmed_s(const struct scribe *scribe);

/* members.c */
void members_open(struct leader *leader);
void members_await_launch(struct leader *leader);
void members_await_return(struct leader *leader);
void members_on_tick(struct leader *leader);
void members_attach_self(struct leader *leader);
/* An exchange_send_fn. */
void members_send(void *leader, int agent, json_t *head, const void *body, size_t size);
void members_dismiss(struct members *members);
void members_drop_all(struct members *members);
bool members_have_left(const struct members *members);

#endif
