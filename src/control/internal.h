/* What the controller's files share. All of it is beside the journal: it ends with the leader. */
#ifndef CONTROL_INTERNAL_H
#define CONTROL_INTERNAL_H

#include "config/search.h"
#include "control/controller.h"
#include "util/twister.h"

#include <uthash.h>

/* AWAY is for a while: its agent has yet to reach a new leader, or its node to be set up. */
enum presence { SLOT_HERE, SLOT_AWAY, SLOT_GONE };

struct slot {
    int agent, node;
    int index; /* among its agent's */
    enum presence presence;
    bool busy;
};

enum save_stage { SAVE_FILLING, SAVE_WHOLE, SAVE_WRITING, SAVE_COMMITTING, SAVE_DURABLE };

/* A save that agents hold in memory. */
struct save {
    int64_t number, step;
    double metric;
    bool keep;
    bool needs_storage; /* workers cannot get it back from their agents' memory */
    enum save_stage stage;
    json_t *slots, *agents; /* of the attempt that made it */
    size_t answers;         /* from those agents, in this stage */
    json_t *files;

    char *write_error;
    struct save *prev, *next;
};

/* Worst last: an attempt's outcome only ever gets worse. */
enum outcome {
    OUTCOME_COMPLETED,
    OUTCOME_PEER_LOST,
    OUTCOME_FAILED,
    OUTCOME_FAILED_FIRST, /* in a way that no other rank's failure explains */
    OUTCOME_INTERRUPTED,
    OUTCOME_BAD_INPUT,
    OUTCOME_INVALID,
};

enum fate { FATE_NONE, FATE_FAILED, FATE_PEER_LOST, FATE_KILLED };

struct hang {
    double active_s, first_done_s;
    int dumps;       /* since the last progress */
    json_t *awaited; /* the agents whose stacks are yet to come, while a dump is under way */
    json_t *stacks;
    char *reason;
    bool fatal;
};

/* How many saves a rank has made in this attempt. */
struct save_count {
    int64_t saves;
    int agent, rank;
    bool known;
};

/* A trial that has not ended. */
struct job {
    int id;
    enum phase ending; /* how the trial ends once its saves are durable; PENDING if it goes on */
    struct trial *trial;

    json_t *agents;       /* of the running attempt, or NULL */
    json_t *awaited;      /* those of them whose group has not ended, by id */
    json_t *stop_awaited; /* those yet to say how many stop checks their workers have passed */
    int64_t stop_checks;
    enum outcome outcome;
    int own_checkpoints; /* new ones, in this attempt */
    json_t *failure;
    unsigned char *fates; /* an enum fate for each rank */
    double started_s, kill_at_s;
    struct hang hang;
    json_t *last_slots;
    bool killed, stopping, progressed;
    bool failed_early; /* the last attempt, and by itself */
    bool halted;       /* by its searcher, in this attempt */
    bool withdrawn;    /* by the user: it is not started again */
    bool adopted;      /* from an earlier leader */
    bool unstarted;    /* one of its agents never got the command */
    char *cancelling_policy;
    int instant_failures;
    double start_after_s;
    int64_t last_step;

    struct save *saves; /* oldest first */
    json_t *holders;    /* agents that may hold any of them, by id */
    int64_t settled_through;
    struct save_count most_begun, fewest_at_exit;
    int writes, write_failures;
    double write_after_s, written_s, rested_s;

    UT_hash_handle hh;
};

struct uploads {
    json_t *queue; /* {trial, name} */
    bool active;
    int failures, final_failures;
    double after_s;
};

struct search {
    const struct searcher *searcher;
    void *index; /* the searcher's own */
    struct search_plan plan;
    int completed, failed, invalid;
    bool any_metric, expects_metric;
    const struct trial *best; /* of those that have ended */
};

struct controller {
    struct run_state *state;
    const struct experiment *experiment;
    struct search search;
    struct twister random;

    struct slot *slots;
    int slot_count, free_slots, away_slots, busy_slots;
    int *first_slots; /* of each agent */
    json_t *leaving;
    json_t *best_keepers; /* the trials that keep a checkpoint only for save_experiment_best */
    bool refused;         /* the config cannot work in this allocation */
    bool adds_nothing;    /* the run had completed before, and no attempt has started since */
    char *last_loss;
    json_t *suspects; /* by host: the trials that have failed there since its last success */
    int successes;
    double longest_save_s;
    struct job *jobs;
    struct uploads uploads;
    json_t *source; /* the path of the checkpoint that trials start from, or NULL */

    char *stop_reason;
    enum stop_cause stop_cause;

    double now_s;
    json_t *records, *commands;
};

/* controller.c. These take their JSON, and add its "type". */
void emit_record(struct controller *controller, const char *type, json_t *fields);
void emit_command(struct controller *controller, const char *type, json_t *fields);
void emit_to(struct controller *controller, const json_t *agents, const char *type, json_t *fields);
/* Makes the records from index `first` on one record, so that all or none of them survive. */
void emit_together(struct controller *controller, size_t first);
struct job *job_add(struct controller *controller, struct trial *trial);
void emit_say(struct controller *controller, const char *format, ...) PRINTF_LIKE(2, 3);
void stop_run(struct controller *controller, const char *reason, enum stop_cause cause);

/* agents.c */
const char *host_of(const struct controller *controller, int agent);
void agents_on_joined(struct controller *controller, const json_t *event);
void agents_on_ready(struct controller *controller, const json_t *event);
void agents_on_rejoin(struct controller *controller, const json_t *event);
void agents_on_lost(struct controller *controller, const json_t *event);
void agents_take_over(struct controller *controller);
/* A request to stop that comes from another job only takes that job's agent out of the run. */
bool agents_take_leave(struct controller *controller, const json_t *stop);
void agents_advance(struct controller *controller);
void agents_judge_node(struct controller *controller, const struct job *job);

/* hangs.c */
void hangs_on_activity(struct controller *controller, struct job *job, const json_t *event);
void hangs_on_worker_done(struct controller *controller, struct job *job, const json_t *event);
void hangs_on_stopped(struct controller *controller, struct job *job, const json_t *event);
void hangs_on_stacks(struct controller *controller, struct job *job, const json_t *event);
double hangs_deadline_s(const struct controller *controller, const struct job *job);
void hangs_advance(struct controller *controller, struct job *job);
void hangs_clear(struct job *job);

/* restart.c. The last two set the job's `ending`, or stop the run, and say why. */
bool restart_may_move(const struct controller *controller, const struct trial *trial);
bool restart_has_progressed(const struct controller *controller, const struct job *job);
void restart_on_policy(struct controller *controller, struct job *job, const json_t *event);
void restart_judge_failure(struct controller *controller, struct job *job);
void restart_judge_interruption(struct controller *controller, struct job *job);

/* Sets of agents are objects from the id as text to the id. */
void agent_set_add(json_t *set, int agent);
bool agent_set_has(const json_t *set, int agent);
bool agent_set_remove(json_t *set, int agent);

/* placement.c */
void placement_add_agent(struct controller *controller, int agent, enum presence presence);
void placement_set_presence(struct controller *controller, int agent, enum presence presence);
void placement_mark(struct controller *controller, const json_t *slots, bool busy);
json_t *placement_agents(const struct controller *controller, const json_t *slots);
void placement_send_starts(struct controller *controller, const json_t *slots,
                           const json_t *common);

/* packing.c */
bool placement_has_room(const struct controller *controller, int slots);
/* The most slots that the trial could have: of the free ones, or with `ever`, of all not gone. */
int placement_count(const struct controller *controller, const struct trial *trial, bool ever);
/* As many as the trial may have; NULL if that would be too few. */
json_t *placement_find(const struct controller *controller, const struct job *job);

/* search.c */
void search_open(struct controller *controller);
void search_close(struct controller *controller);
/* Lets the searcher do one thing, if there is room; returns whether it did. */
bool search_step(struct controller *controller);
bool search_may_start(const struct controller *controller);
bool search_hears(const struct job *job);
void search_on_report(struct controller *controller, struct job *job, const json_t *event);
void search_on_trial_end(struct controller *controller, struct trial *trial);
/* Takes `changes` to its standing. */
void search_judge(struct controller *controller, struct trial *trial, json_t *changes);
void search_retire(struct controller *controller, struct trial *trial);
void search_give_up_if_hopeless(struct controller *controller, bool at_end);
/* How a trial ends whose attempt has not failed; PENDING if it goes on. */
enum phase search_ending(const struct controller *controller, const struct job *job);
int64_t search_pause_at(const struct controller *controller, const struct trial *trial);
json_t *search_overrides(const struct controller *controller, const struct trial *trial);
double search_deadline_s(const struct controller *controller);

/* attempt.c */
void attempt_try_start(struct controller *controller, struct job *job);
/* Takes up one that an earlier leader started. */
void attempt_adopt(struct controller *controller, struct job *job);
void attempt_try_grow(struct controller *controller, struct job *job);
void attempt_lose_start(struct controller *controller, struct job *job, int agent);
void attempt_interrupt(struct controller *controller, struct job *job, bool at_once);
void attempt_lose_agent(struct controller *controller, struct job *job, int agent);
void attempt_on_library_used(struct controller *controller, struct job *job, const json_t *event);
void attempt_on_validated(struct controller *controller, struct job *job, const json_t *event);
void attempt_on_damage(struct controller *controller, struct job *job, const json_t *event);
void attempt_on_code(struct controller *controller, struct job *job, const json_t *event);
void attempt_on_own(struct controller *controller, struct job *job, const json_t *event);
void attempt_kill(struct controller *controller, struct job *job);
void attempt_clear(struct job *job);
void attempt_on_stopping(struct controller *controller, struct job *job, const json_t *event);
void attempt_on_stop_checks(struct controller *controller, struct job *job, const json_t *event);
void attempt_on_group_ended(struct controller *controller, struct job *job, const json_t *event);

/* verdict.c */
/* `failure` is {rank, reason, stderr}. */
void verdict_add(struct controller *controller, struct job *job, enum outcome outcome, int agent,
                 const json_t *failure);
void verdict_on_failure(struct controller *controller, struct job *job, const json_t *event);
void verdict_note_killed(struct job *job, const json_t *ranks);
/* Adds the other ranks' fates to the job's failure. */
void verdict_close(struct job *job);

/* saves.c */
void saves_on_saving(struct controller *controller, struct job *job, const json_t *event);
void saves_on_worker_done(struct controller *controller, struct job *job, const json_t *event);
void saves_on_saved(struct controller *controller, struct job *job, const json_t *event);
void saves_on_written(struct controller *controller, struct job *job, const json_t *event);
void saves_on_committed(struct controller *controller, struct job *job, const json_t *event);
void saves_advance(struct controller *controller, struct job *job);
void saves_close_attempt(struct controller *controller, struct job *job);
void saves_lose_agent(struct controller *controller, struct job *job, int agent);
void saves_drop_all(struct controller *controller, struct job *job);
void saves_free(struct job *job);
const struct save *saves_newest_whole(const struct job *job);
bool saves_are_durable(const struct job *job);

/* uploads.c */
void uploads_open(struct controller *controller);
void uploads_add(struct controller *controller, const struct trial *trial,
                 const json_t *checkpoint);
bool uploads_is_pending(const struct controller *controller, const json_t *checkpoint);
void uploads_advance(struct controller *controller);
void uploads_on_uploaded(struct controller *controller, const json_t *event);
bool uploads_are_over(const struct controller *controller);

/* retention.c */
void retention_apply(struct controller *controller, struct trial *trial);

#endif
