/* Which agents belong together: the tasks of srun or mpirun, or else those that name the same
 * endpoint and id. */
#ifndef COMPAT_PEERS_H
#define COMPAT_PEERS_H

#include "cluster/launch.h"
#include "compat/settings.h"

struct peers {
    /* The caller fills in these two. */
    const char *output_dir; /* or NULL */
    bool (*run_is_live)(const char *dir);

    struct launch launch;
    int min_tasks;     /* 0 if all are needed */
    bool task_is_node; /* else the tasks on a host make up a node between them */
    bool speaks;       /* what is to be said once */
    char *join_dir;    /* an elastic run that has outlived its first node, or NULL */
    struct seat **seats;
    size_t seat_count;
};

/* May wait for the first node. Says what went wrong, and returns an exit status. */
int peers_find(struct peers *peers, const struct settings *settings, const struct launch *launch);

/* Once workers start, a run of fixed size frees its endpoint and id for the next. Never blocks. */
void peers_note_start(struct peers *peers, const char *run_dir);

void peers_leave(struct peers *peers);

#endif
