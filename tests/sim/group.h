/* The model of an attempt's workers. Those of one agent act as one. */
#ifndef SIM_GROUP_H
#define SIM_GROUP_H

#include "agent.h"

/* What the workers share beside our links, which is why they train on through a partition. */
struct attempt {
    int trial, number;
    struct group **groups;
    int group_count, started, running, in_collective;
    int stopped_at; /* the step at which a group stopped when asked, or 0 */
    bool broken;    /* a group has exited */
    bool sheltered; /* from all faults: it must complete */
    struct timer step;
    struct attempt *earlier;
};

enum worker_state {
    WORKER_UNBORN,
    WORKER_IN_COLLECTIVE,
    WORKER_GATHERING,
    WORKER_AT_CHECK,
    WORKER_FROZEN,
    WORKER_GONE
};

struct group {
    struct agent *agent;
    struct attempt *attempt;
    json_t *start;
    int index;

    /* The agent's side. */
    bool launched, ending, aborted, killed;
    int held_at, stop_at; /* -1 until then */
    struct timer stop_limit, reaper;

    /* The workers'. */
    enum worker_state state;
    int length, step, saved_step, saves, checks;
    json_t *reports; /* that the agent has yet to read */
    struct timer reader, lease;

    struct group *prev, *next;
};

/* group.c */
void group_start(struct agent *agent, json_t *start);
struct group *group_find(const struct agent *agent, const json_t *command);
void group_prepared(struct group *group);
/* Takes `fields`. */
void group_report(struct group *group, const char *type, json_t *fields);
void group_exchange(struct group *group, const char *tag);
void group_on_stop(struct group *group, const json_t *command);
void group_on_stop_at(struct group *group, const json_t *command);
void group_on_kill(struct group *group, const json_t *command);
void group_on_dump(struct group *group, const json_t *command);
void group_on_exchanged(struct group *group, const json_t *command);
void groups_kill_all(struct agent *agent);
void groups_renew_lease(struct agent *agent, double until_s);

/* workers.c */
void attempts_begin(void);
/* Newest first. */
struct attempt *attempts_all(void);
/* Finds or makes the attempt of a start command. */
struct attempt *attempt_for(const json_t *start);
bool workers_are_running(const struct group *group);
void workers_launch(struct group *group);
void workers_on_gathered(struct group *group, const char *tag);
void workers_on_stop_at(struct group *group);
/* These do nothing to workers that are not running. */
void workers_kill(void *context);
void workers_crash(struct group *group, const char *verdict, bool primary);
void workers_freeze(struct group *group);

#endif
