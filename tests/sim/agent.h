/* A model of the agent. Each file stands for those in src/agent that it names, and keeps to their
 * rules and messages; what decides anything in src/control or the journal is the real code. */
#ifndef SIM_AGENT_H
#define SIM_AGENT_H

#include "net.h"

struct agent {
    struct host host; /* first, so that a host leads back to its agent */
    bool guest;
    int id; /* -1 until it is welcomed */
    struct uplink *uplink;
    struct leader *leader; /* its latest term, or NULL */

    struct lane *storage;
    struct group *groups;
    json_t *shelf;        /* {trial, save, step, first_rank, ranks} */
    double lease_until_s; /* 0 while no other agent could replace its workers */

    bool finishing;
    struct timer finish_limit;
    struct agent *next;
};

/* agent.c */
struct agent *agent_create(int number, bool guest);
/* Its entry in the journal. */
json_t *agent_record(const struct agent *agent);
void agent_obey(struct agent *agent, json_t *command);
void agent_signal(struct agent *agent, bool insistent);
void agent_finish(struct agent *agent);
void agent_on_progress(void *context);
/* Ends the process, and with it the workers. */
void agent_die(void *context);

/* uplink.c */
struct uplink *uplink_create(struct agent *agent);
/* Takes `event`. */
void agent_tell_leader(struct agent *agent, json_t *event);
/* For a task of the launch that opens the run; others find the leader with uplink_lose. */
void uplink_meet(struct uplink *uplink, int port);
void uplink_attach(struct uplink *uplink, struct link *link, int epoch);
void uplink_on_welcome(struct uplink *uplink, const json_t *welcome);
void uplink_on_progress(struct uplink *uplink);
void uplink_close(struct uplink *uplink);
void uplink_lose(struct uplink *uplink);

/* shelf.c */
/* A hold may overtake a command that the controller no longer cares about. It must not act on this.
 */
#define SAVE_IS_GONE "the save is no longer in memory"
void shelf_add(struct group *group, const json_t *saved);
void shelf_hold(struct agent *agent, json_t *command);
void shelf_write(struct agent *agent, json_t *command);
/* Finds the group's origin, then calls group_prepared. */
void shelf_prepare(struct group *group);

#endif
