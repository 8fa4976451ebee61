/* Starting workers, from a paused process where that is safe, and the port of their store. */
#ifndef AGENT_WARM_H
#define AGENT_WARM_H

#include "agent/group.h"

/* In rank 0's group, sets `master`. Then calls group_prepared. */
void warm_prepare(struct group *group);

struct keeper *warm_start(struct worker *worker, const struct keeper_spec *spec, struct error *err);

/* The group's workers are gone. */
void warm_release(struct group *group);

/* The agent is finishing. It waits for warm_is_gone, which it asks in agent_on_progress. */
void warm_stop(struct agent *agent);
bool warm_is_gone(const struct agent *agent);
void warm_destroy(struct agent *agent);

#endif
