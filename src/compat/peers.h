/* Which agents belong together: the tasks of srun or mpirun, or else those that name the same
 * endpoint and id. */
#ifndef COMPAT_PEERS_H
#define COMPAT_PEERS_H

#include "cluster/launch.h"
#include "compat/settings.h"

struct peers {
    struct launch launch;
    int min_tasks;     /* 0 if all are needed */
    bool task_is_node; /* else the tasks on a host make up a node between them */
    bool speaks;       /* what is to be said once */
    struct seat **seats;
    size_t seat_count;
};

/* May wait for the first node. Says what went wrong, and returns an exit status. */
int peers_find(struct peers *peers, const struct settings *settings, const struct launch *launch,
               const char *output_dir);

/* Once workers start, a run of fixed size frees its endpoint and id for the next. Never blocks. */
void peers_note_start(struct peers *peers);

void peers_leave(struct peers *peers);

#endif
