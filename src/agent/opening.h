/* Finding or making the run directory, checking that this start may have it, and claiming it. */
#ifndef AGENT_OPENING_H
#define AGENT_OPENING_H

#include "agent/agent.h"
#include "control/state.h"
#include "store/journal.h"

struct opened_run {
    char *dir;
    struct run_state *state;
    struct journal *journal;
};

/* Blocks. `self` goes into the journal as the leader. Returns an exit status; unless that is
 * STATUS_DONE, an existing run is as it was. */
int opening_open(const struct agent_options *options, const json_t *self, struct opened_run *run,
                 struct error *err);

/* The same for an agent that replaces its leader; run->dir is set. It claims nothing if the run has
 * ended, which run->state then shows. */
int opening_take_over(const json_t *self, int last_segment, struct opened_run *run,
                      struct error *err);

void opening_close(struct opened_run *run);

#endif
