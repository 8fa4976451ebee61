/* Every record that any leader made, kept apart from the journal so that it can judge the journal.
 * Each is numbered and knows the one before it, so they form a tree: leaders may branch, but what
 * is acknowledged must lie on one path. */
#ifndef SIM_HISTORY_H
#define SIM_HISTORY_H

#include "control/state.h"

/* What one reader or leader has of it. */
struct history {
    struct run_state *state;
    int head; /* the last record in that state; 0 if none */
};

void history_begin(void);

/* Numbers a record that has been applied to the state. */
void history_add(struct history *history, json_t *record);

/* As state_apply and state_snapshot, but they carry the number along. */
int history_visit(void *context, const json_t *record, struct error *err);
json_t *history_snapshot(const struct history *history);

/* The journal has told the writer of `segment` that all up to `head` counts. */
void history_acknowledge(int head, int segment);
const struct run_state *history_acknowledged(void);

/* The state must equal a replay of all its records, with or without a snapshot on the way. */
void history_check_replay(const struct history *history);

#endif
