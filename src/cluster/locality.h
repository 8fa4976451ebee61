/* Which CPUs are near which GPU, from the driver's and the kernel's files rather than from CUDA. */
#ifndef CLUSTER_LOCALITY_H
#define CLUSTER_LOCALITY_H

#include <jansson.h>

/* A new map from each of a record's `gpus` to those of its `cpus` that are near. A GPU that cannot
 * be placed is left out. `root` goes before /proc and /sys. */
json_t *locality_of_gpus(const char *root, const json_t *record);

#endif
