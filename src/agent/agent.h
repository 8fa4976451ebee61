/* The agent: one in each task of a launch. */
#ifndef AGENT_AGENT_H
#define AGENT_AGENT_H

#include "cluster/launch.h"
#include "config/experiment.h"

struct agent_options {
    struct launch launch;
    const char *command; /* the command line, quoted for a shell */

    /* Task 0's is the one that counts. It is NULL if the command line or the config is bad; then
     * `problem` says why, and is shown once rather than by every task. */
    const struct experiment *experiment;
    const char *problem;

    const char *output_dir; /* or NULL */
    bool accept_changes;
    bool test;
};

/* Returns the exit status. */
int agent_run(const struct agent_options *options);

#endif
