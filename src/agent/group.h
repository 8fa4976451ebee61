/* A group is the workers of one attempt that this agent runs. */
#ifndef AGENT_GROUP_H
#define AGENT_GROUP_H

#include "agent/diagnosis.h"
#include "agent/internal.h"
#include "agent/keeper.h"
#include "agent/output.h"
#include "agent/session.h"

struct worker {
    struct group *group;
    const json_t *slot;
    int rank, local_rank;
    int cross_rank, cross_size;
    int device;

    struct keeper *keeper; /* NULL before it starts, and once its tree is gone */
    struct output *outputs[2];
    void *hook_state;
    bool failed, killed; /* by itself, or by us */
    int wait_status;
    struct tail stderr_tail;
    struct scanner *scanner;
    int64_t output_bytes;
    int busy_samples;

    /* While its stacks are being dumped. */
    struct errand *dump;
    struct tail *dump_tail;
    char *native_stack;

    /* libdettrain */
    struct session *session;
    int page_fd;
    struct worker_page *page;
    int64_t saves;
    int64_t exchanges[2]; /* global, local */
};

struct group {
    struct agent *agent;
    json_t *start; /* the command: see placement_send_starts */
    int trial, attempt;
    int size, node_count;
    const json_t *local_slots; /* of the attempt on this node, other agents' too */
    struct worker *workers;
    int worker_count;

    int preparations; /* still under way */
    bool launched, ending;
    bool aborted; /* killed before it had ended by itself */
    struct vigil *vigil;
    int port_fd; /* holds MASTER_PORT */
    int spare_port_fd;
    json_t *master; /* {address, port, spare_port} */
    json_t *agreed; /* what rank 0's group decides for all: {master, checkpoint} */
    struct warm_group *warm;
    struct resume *resume;
    json_t *code;
    int errands;          /* which it waits for before it ends */
    int64_t memory_kills; /* at its start */
    struct watch *debug_timer;
    json_t *mpi_envs; /* variables for each of the node's ranks */
    struct mpi_server *mpi;
    int fences;

    int64_t held_at; /* the most stop checks that a worker had passed when it was held; else -1 */
    int64_t stop_at; /* -1 until agreed */
    struct watch *stop_limit, *reaper;

    int64_t step, total;
    json_t *progress; /* what the leader has yet to hear */
    struct watch *progress_timer;

    struct group *prev, *next;
};

/* group.c */
struct group *group_find(const struct agent *agent, int trial, int attempt);
void group_start(struct agent *agent, const struct frame *frame);
void group_on_stop(struct group *group, const struct frame *frame);
void group_on_stop_at(struct group *group, const struct frame *frame);
void group_on_kill(struct group *group, const struct frame *frame);
void group_on_exchanged(struct group *group, const struct frame *frame);
void groups_kill_all(struct agent *agent);
/* Keepers kill their workers unless this is called again before `until_s`. */
void groups_renew_lease(struct agent *agent, double until_s);
void groups_resume_output(struct agent *agent);

/* Sends the leader an event about this attempt. Takes `fields`. */
void group_tell(struct group *group, const char *type, json_t *fields);
void group_tell_validation(struct group *group, const json_t *report, json_t *metric);
void group_exchange(struct group *group, const char *tag, int index, int count, bool to_root,
                    const void *bytes, size_t size);
/* Fails the attempt for a reason of our own. */
void group_fail(struct group *group, const char *reason);
void group_prepared(struct group *group);
void group_check_ended(struct group *group);
void group_end_errand(struct group *group);
/* The values of {{trial_dir}} and the like, as a new object. */
json_t *group_builtins(const struct group *group);
/* Takes `news`: any of step, total and metrics. */
void group_note_progress(struct group *group, json_t *news);

/* group_mpi.c */
void mpi_servers_prepare(struct agent *agent);
void mpi_servers_stop(struct agent *agent);
bool mpi_servers_are_gone(const struct agent *agent);
void mpi_servers_destroy(struct agent *agent);
/* Sets mpi_envs, then calls group_prepared. */
void group_mpi_prepare(struct group *group);
void group_mpi_on_exchanged(struct group *group, const struct frame *frame);
void group_mpi_release(struct group *group);

/* resume.c */
/* In rank 0's group, adds the checkpoint to `agreed`. Then calls group_prepared. */
void resume_prepare(struct group *group);
/* Call it once the workers are gone. If false, group_check_ended is called later. */
bool resume_has_finished(struct group *group);
void resume_destroy(struct resume *resume);

/* trial_dir.c. The first moves what an earlier attempt left out of the way of one that starts over;
 * the second removes the directory of a search's trial if it is empty. */
void trial_dir_prepare(const struct group *group);
void trial_dir_release(const struct group *group);

/* provenance.c */
void provenance_record(struct group *group, const json_t *argv, const json_t *env);

/* stacks.c */
/* Unless `force`d, it leaves a Python interpreter that is at work alone. */
void stacks_dump(struct group *group, bool force);
void group_on_dump(struct group *group, const struct frame *frame);

/* vigil.c */
void vigil_begin(struct group *group);
void vigil_destroy(struct vigil *vigil);

/* worker.c */
void worker_init(struct worker *worker, struct group *group, int local_rank);
int worker_start(struct worker *worker, struct error *err);
void worker_report_failure(struct worker *worker, const char *reason, const char *verdict,
                           bool primary);
int64_t worker_checks_passed(const struct worker *worker);
/* Makes the worker wait at its next stop check, and returns how many it has passed. */
int64_t worker_hold_at_check(struct worker *worker);
void worker_clear(struct worker *worker);

/* worker_env.c */
/* This process's variables, less those that describe the launch around us. */
json_t *worker_base_environment(void);
json_t *worker_environment(const struct worker *worker);
/* The GPUs that the worker sees, and the place of its own among them. */
json_t *worker_gpus(const struct worker *worker, int *device);

#endif
