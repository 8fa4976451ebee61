/* Dividing a host's CPUs among its slots. No I/O. */
#ifndef CLUSTER_CORES_H
#define CLUSTER_CORES_H

#include "util/error.h"

#include <jansson.h>

/* Fills in the `cpus` of each slot of `agents`, which are all that run on one host. Agents with
 * the same mask divide it evenly, in whole cores, each slot's as near its GPU as they can be. With
 * too few CPUs, slots share. `per_slot` is resources.cpus_per_slot, or 0. */
int cores_deal(const json_t *agents, int per_slot, struct error *err);

#endif
