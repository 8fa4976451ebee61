/* The agent: one in each task of a launch. */
#ifndef AGENT_AGENT_H
#define AGENT_AGENT_H

#include "cluster/launch.h"
#include "config/experiment.h"
#include <signal.h>

struct worker_facts {
    int rank, local_rank, size, local_size;
    int attempt;  /* from 1 */
    int restarts; /* those that count against max_restarts */
    const char *run_dir;
    /* For blocking work, which the agent waits for before it exits. */
    struct lane *storage;
};

struct worker_plan {
    json_t *argv, *env; /* to be changed in place */
    struct {
        bool hidden;
        const char *tag; /* copied */
    } console[2];        /* stdout, stderr */
};

/* Lets a front end such as `dettrain launch` shape and follow each worker. None may block. */
struct worker_hooks {
    /* Returns what the other two get. */
    void *(*before_start)(void *context, const struct worker_facts *facts,
                          struct worker_plan *plan);
    void (*on_output)(void *state, int fd, const char *bytes, size_t size);
    /* After all of its output. `failed` is false if it succeeded, or was ended by us. */
    void (*on_end)(void *state, bool failed, int wait_status);
    void *context;
};

struct agent_options {
    struct launch launch;
    const char *command;  /* the command line, quoted for a shell */
    const char *identity; /* what all tasks must agree on; NULL for `command` */

    /* Task 0's is the one that counts. It is NULL if the command line or the config is bad; then
     * `problem` says why, and is shown once rather than by every task. */
    const struct experiment *experiment;
    const char *problem;

    const char *output_dir; /* or NULL */
    bool join;              /* the run in output_dir, as a guest, with no config */
    bool accept_changes;
    bool test;
    /* These are for front ends, and may be left out. */
    const char *meeting_place; /* instead of the run directory or runs/ */
    int slots;                 /* this agent's own number of them */
    bool own_node;             /* it counts as a node even if it shares a host */
    bool reruns;        /* a job that Slurm requeued runs the program again, whatever it is */
    int min_tasks;      /* the run may start and go on with this many of launch.tasks */
    double last_call_s; /* how long it then waits for the rest */
    const struct worker_hooks *hooks;
    /* Each stops the run, and is what workers then get in place of stop_signal. */
    const sigset_t *passed_signals;
};

/* Returns the exit status. */
int agent_run(const struct agent_options *options);

#endif
