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
    struct link *link;     /* to the leader */

    /* From the leader's welcome; NULL before it. */
    json_t *welcome;
    struct experiment *experiment;
    const char *dir;
    int id;

    struct console *console;
    struct recorder *recorder;
    struct lane *storage;

    struct group *groups;
    struct setup *setup;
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

/* Takes `head`. */
void agent_tell_leader(struct agent *agent, json_t *head, const void *body, size_t size);

/* Starts using the link to the leader. */
void agent_attach(struct agent *agent, struct link *link);

/* Ends the workers, writes everything out, then leaves the loop. The first status stands. */
void agent_finish(struct agent *agent, int status);

/* Call it, with the agent, when anything that agent_finish waits for may have ended. */
void agent_on_progress(void *context);

/* signals.c. They stay watched until we exit, so that a late one cannot change the exit status. */
void signals_watch(struct agent *agent);

/* setup.c. It tells the leader `ready` when it is done. The last two accept NULL. */
void setup_start(struct agent *agent);
void setup_resume_output(struct setup *setup);
void setup_kill(struct setup *setup);

#endif
