/* Whether the agent that last led a run is still there. `header` is its journal segment's. */
#ifndef AGENT_LIVENESS_H
#define AGENT_LIVENESS_H

#include "control/state.h"

/* Whether that leader ended the run. An end from before its time says nothing about it. */
bool liveness_has_ended(const struct run_state *state, const json_t *header);

/* A quick opinion, from what can be read. If `pulse` is not NULL, it gets the leader's last one or
 * NULL, which the caller releases. */
bool liveness_guess(const char *dir, const json_t *header, json_t **pulse);

/* The answer to act on, for the agent that `self` describes. Where the leader is not known to be
 * dead, it waits until the pulse moves or the leader's lease has lapsed. */
bool liveness_settle(const char *dir, const json_t *header, const json_t *self);

#endif
