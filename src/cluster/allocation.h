/* What this task was given, which may be far less than the machine has. */
#ifndef CLUSTER_ALLOCATION_H
#define CLUSTER_ALLOCATION_H

#include <jansson.h>
#include <sched.h>

enum { CPUS_MAX = 16384 };

/* Adds to an agent's record:
 *   cpus      its affinity mask, with the threads of a core, and the cores of a socket, together
 *   gpus      the tokens of CUDA_VISIBLE_DEVICES
 *   devices   the NVIDIA devices that it may open. Under device cgroups each task counts its GPUs
 *             from 0, so a number means the same GPU only where this is the same too
 *   locality  {threads, near}: the CPUs that make a core, and those near each GPU (locality.h) */
void allocation_describe(json_t *record);

/* Empties `mask`, a set of CPUS_MAX, into a new list in that order. */
json_t *allocation_order_cpus(cpu_set_t *mask, int *threads);

#endif
