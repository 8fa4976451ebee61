/* Dividing each node's GPUs and cores into slots among its agents. No I/O. */
#ifndef CLUSTER_GEOMETRY_H
#define CLUSTER_GEOMETRY_H

#include "config/experiment.h"

struct geometry {
    int tasks, nodes, slots, gpus, cpus;
    int idle_gpus;
    /* The node with the fewest CPUs for each slot. */
    struct {
        const char *host;
        int tasks, slots, gpus, cpus;
    } tightest;
};

/* `agents` are records as from allocation_describe, in task order. Each gains `node`, a number, and
 * `slots`, a list of {cpus, gpu, devices}; `geometry` points into them. One with
 * `own_node` is a node by itself, and `wants_slots` stands in for resources.slots_per_node. */
int geometry_divide(json_t *agents, const struct experiment *experiment, struct geometry *geometry,
                    struct error *err);

#endif
