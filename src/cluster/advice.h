/* Telling the user what the allocation is, and how to stop wasting it. */
#ifndef CLUSTER_ADVICE_H
#define CLUSTER_ADVICE_H

#include "cluster/geometry.h"
#include "cluster/launch.h"

/* Such as "4 nodes, 4 tasks, 8 slots (8 GPUs, 32 CPUs)". The caller frees it. */
char *advice_describe(const struct geometry *geometry);

/* Says whatever is wasted, with the command that would not waste it. `self` is this agent's record,
 * and `command` is dettrain's own, quoted for a shell. */
void advice_give(const struct geometry *geometry, const struct launch *launch, const json_t *self,
                 const struct experiment *experiment, const char *command);

#endif
