/* The rendezvous without MPI: each task's record is a hidden file in a directory that all share. */
#ifndef CLUSTER_MEETING_H
#define CLUSTER_MEETING_H

#include "cluster/launch.h"

#include <jansson.h>

struct meeting {
    const char *place;
    const struct launch *launch;
};

int meeting_post(const struct meeting *meeting, const json_t *record, struct error *err);

/* A task's record, or NULL. */
json_t *meeting_read(const struct meeting *meeting, int task);

void meeting_withdraw(const struct meeting *meeting, int task);

/* Names the tasks that are not `present`, and why that may be. `present` has an entry for each
 * task. The caller frees it. */
char *meeting_explain_absence(const struct meeting *meeting, const bool *present);

#endif
