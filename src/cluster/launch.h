/* How this agent was started: by srun, by mpirun, or alone. */
#ifndef CLUSTER_LAUNCH_H
#define CLUSTER_LAUNCH_H

#include "util/error.h"

enum launcher { LAUNCHER_NONE, LAUNCHER_SRUN, LAUNCHER_MPIRUN };

struct launch {
    enum launcher launcher;
    int task, tasks;
    bool has_pmix;
    const char *job;                    /* Slurm's id, or NULL */
    int incarnation;                    /* how often the job has been requeued */
    char id[sizeof "0123456789abcdef"]; /* the same in all tasks of a launch, and in no others */
};

int launch_detect(struct launch *launch, struct error *err);

/* The whole number that a variable starts with, or -1. */
int launch_variable(const char *name);

#endif
