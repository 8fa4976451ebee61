/* What /proc says about a worker and the processes below it. */
#ifndef AGENT_PROCTREE_H
#define AGENT_PROCTREE_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct process {
    pid_t pid, parent;
    char name[16];
    char state; /* as in ps */
    bool exiting;
};

bool proctree_read(pid_t pid, struct process *process);

/* `root` and its descendants, parents first. The caller frees them. */
struct process *proctree_list(pid_t root, size_t *count);

/* Whether any of them has the file open for writing. */
bool proctree_writes_to(pid_t root, const char *path);

/* Whether `root` is alive, and none of them is on its way out. */
bool proctree_is_whole(pid_t root);

#endif
