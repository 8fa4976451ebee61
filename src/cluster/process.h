/* Naming a process so that others can tell later whether it still lives. */
#ifndef CLUSTER_PROCESS_H
#define CLUSTER_PROCESS_H

#include <jansson.h>
#include <stdbool.h>

enum process_fate { PROCESS_ALIVE, PROCESS_DEAD, PROCESS_ELSEWHERE };

/* A new {host, boot, pid_space, pid, born} for this process. */
json_t *process_identity(void);

bool process_same_node(const json_t *one, const json_t *other);

enum process_fate process_fate(const json_t *identity);

#endif
