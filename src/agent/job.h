/* The Slurm job around the run: its time limit, and requeueing it. Only the leader asks Slurm: once
 * at the start, once before it acts on the limit, and once at the end. */
#ifndef AGENT_JOB_H
#define AGENT_JOB_H

#include "cluster/launch.h"
#include "control/state.h"

struct job_hooks {
    /* How long before the job's end the run must begin to stop; negative if it should not. */
    double (*margin_s)(void *context, double time_limit_s);
    void (*on_time_up)(void *context);
    void (*on_idle)(void *context);
    void *context;
};

struct slurm_job;

/* NULL outside Slurm, which the rest accept. */
struct slurm_job *job_create(const struct launch *launch, const struct job_hooks *hooks);

/* Of an agent on the node that Slurm knows by this name. */
void job_note_loss(struct slurm_job *job, const char *node, bool fell_silent);
void job_note_return(struct slurm_job *job, const char *node);

/* Once the run has ended and all is written: requeues a batch job if the run was cut short and can
 * go on, and releases one whose batch host is dead. `obstacle` is why it cannot go on, or NULL. */
void job_settle(struct slurm_job *job, const struct run_state *state, const char *obstacle);

bool job_is_idle(const struct slurm_job *job);
void job_destroy(struct slurm_job *job);

#endif
