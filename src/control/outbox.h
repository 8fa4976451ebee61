/* What an agent has told its leader about its attempts, kept so that a new leader can be told
 * again. That restores all that the controller knew beyond the journal. No I/O. */
#ifndef CONTROL_OUTBOX_H
#define CONTROL_OUTBOX_H

#include <jansson.h>
#include <stdbool.h>

struct outbox;

struct outbox *outbox_create(void);
void outbox_destroy(struct outbox *outbox);

/* Show it each message from the leader. */
void outbox_note_command(struct outbox *outbox, const json_t *command);

/* Show it each message for the leader. Returns false for one that only an earlier leader asked for.
 */
bool outbox_note_event(struct outbox *outbox, json_t *event, const void *body, size_t size);

/* Takes `head`. */
typedef void outbox_send_fn(void *context, json_t *head, const void *body, size_t size);

/* Sends a new leader `rejoin {agent, opened, attempts}`, and then the rest. */
void outbox_replay(struct outbox *outbox, int agent, int opened, outbox_send_fn *send,
                   void *context);

/* Forgets the attempts, as for an agent that was counted as lost. */
void outbox_reset(struct outbox *outbox);

#endif
