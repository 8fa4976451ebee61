/* One seed: a job is started again and again, as by a requeue, until the run has completed. */
#ifndef SIM_WORLD_H
#define SIM_WORLD_H

#include "agent.h"
#include "scenario.h"

/* Returns only if all was well. */
void world_run(uint32_t seed, const struct settings *settings, bool traced);

/* Those of the present job and its guests, dead or alive. */
struct agent *world_agents(void);
void world_add_guest(void);

/* The present job may end without completing the run. */
void world_excuse_job(void);

#endif
