/* Stands between the controller and the world: commits its records in groups, from a lane, and
 * releases its commands only when all the records before them are durable. */
#ifndef AGENT_SCRIBE_H
#define AGENT_SCRIBE_H

#include "agent/opening.h"

struct scribe_hooks {
    void (*carry_out)(void *context, json_t *command);
    /* The journal cannot be written, or has another writer. Nothing more is carried out. */
    void (*on_failure)(void *context, const char *reason, bool replaced);
    /* What to add to the next pulse. */
    json_t *(*progress)(void *context);
    void (*on_idle)(void *context);
    void *context;
};

struct scribe;

/* Borrows `run` and `experiment`. */
struct scribe *scribe_create(struct opened_run *run, const struct experiment *experiment,
                             const struct scribe_hooks *hooks);
void scribe_destroy(struct scribe *scribe);

/* Gives the controller an event. Takes `event`. */
void scribe_submit(struct scribe *scribe, json_t *event);

/* Takes `command`, and carries it out once the next event has been committed. */
void scribe_defer(struct scribe *scribe, json_t *command);

bool scribe_is_idle(const struct scribe *scribe);
/* Nothing more is committed or carried out. */
void scribe_halt(struct scribe *scribe);

/* How long ago it last knew that it has no successor. */
double scribe_unconfirmed_s(const struct scribe *scribe);

double scribe_longest_save_s(const struct scribe *scribe);

#endif
