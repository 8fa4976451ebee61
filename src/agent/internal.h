/* What the agent's files share. */
#ifndef AGENT_INTERNAL_H
#define AGENT_INTERNAL_H

#include "agent/agent.h"
#include "agent/console.h"
#include "agent/recorder.h"
#include "cluster/rendezvous.h"
#include "loop/loop.h"

struct agent {
    const struct agent_options *options;
    json_t *record; /* who and where we are, and what we were given */
    char name[sizeof "dettrain-0123456789abcdef"]; /* unique: for sockets and scratch space */
    struct meeting meeting;
    struct rendezvous *rendezvous;
    struct leader *leader; /* if this agent leads */
    struct uplink *uplink;

    /* From the leader's welcome; NULL before it. */
    json_t *welcome;
    struct experiment *experiment;
    struct patterns *patterns;
    const char *dir;
    int id;

    struct console *console;
    struct recorder *recorder;
    struct lane *storage;

    struct group *groups;
    double lease_until_s; /* steady clock; 0 while no other agent could replace them */
    struct setup *setup;
    json_t *code; /* what git last said, and when */
    double code_seen_s;
    struct held_save *shelf;
    struct sessions *sessions;
    struct mpi_servers *mpi_servers;
    struct warm_pool *warm;

    int passed_signal; /* the last of options->passed_signals that came, or 0 */
    bool interrupted;
    bool finishing;
    int status;
    struct watch *finish_limit;
};

/* Carries out a message from the leader. */
void agent_obey(struct agent *agent, const struct frame *frame);

/* Ends the workers, writes everything out, then leaves the loop. The first status stands. */
void agent_finish(struct agent *agent, int status);

/* Call it, with the agent, when anything that agent_finish waits for may have ended. */
void agent_on_progress(void *context);

/* uplink.c */
struct uplink *uplink_create(struct agent *agent);
void uplink_destroy(struct uplink *uplink);
/* Takes `head`. What a new leader would need is told again to it. */
void agent_tell_leader(struct agent *agent, json_t *head, const void *body, size_t size);
/* `epoch` is 0 if it is not known yet. */
void uplink_attach(struct uplink *uplink, struct link *link, int epoch);
void uplink_on_welcome(struct uplink *uplink);
void uplink_on_progress(struct uplink *uplink);
/* Whether it has, or has had, one. */
bool uplink_has_leader(const struct uplink *uplink);
void uplink_close(struct uplink *uplink);
/* Closes, and looks for a leader in the journal. */
void uplink_lose(struct uplink *uplink);

/* signals.c. They stay watched until we exit, so that a late one cannot change the exit status. */
void signals_watch(struct agent *agent);
bool signals_pass_on(const struct agent *agent, int number);

/* setup.c. It tells the leader `ready` when it is done. The last two accept NULL. */
void setup_start(struct agent *agent);
void setup_resume_output(struct setup *setup);
void setup_kill(struct setup *setup);

#endif
