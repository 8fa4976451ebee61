/* What an agent does about a leader that it no longer hears. No I/O or clock: the agent, or the
 * simulator, tells it what it has seen and does what it says.
 *
 * With T for timeouts.node, and everyone pinging once a tick, which is T/8:
 *   3 silent ticks    an agent looks in the journal for a new leader, and at the old one's pulse
 *   3 pulses missed   it claims the lead; at once, if the leader's node refuses connections
 *   6 silent ticks    its lease has lapsed: it kills its workers, as keepers do if it is paused
 *   T of silence      a leader counts an agent as lost, and only then gives its trials to others
 */
#ifndef CONTROL_SUCCESSION_H
#define CONTROL_SUCCESSION_H

#include <stdbool.h>

enum {
    SUCCESSION_TICKS_PER_TIMEOUT = 8,
    SUCCESSION_TICKS_TO_SUSPECT = 3,
    SUCCESSION_TICKS_OF_LEASE = 6
};

double succession_pulse_s(double timeout_s);

/* What the run directory says. */
struct sighting {
    int epoch;    /* of the newest segment */
    int opened;   /* the epoch in which its leader's agents were numbered */
    int leader;   /* that agent's number */
    double pulse; /* anything that changes with each pulse */
};

struct succession {
    double timeout_s;
    int self;   /* this agent's number; -1 if it has none, and so cannot lead */
    int opened; /* as in a sighting; 0 if it has none */
    int epoch;  /* of the leader that it follows */
    bool linked;
    int silent_ticks;

    bool searching;
    struct sighting last;
    double unchanged_since_s, dead_since_s;
    bool known_dead;
};

enum succession_move {
    SUCCESSION_WAIT,
    SUCCESSION_DIAL,  /* the sighted leader, unless that is under way; and go on looking */
    SUCCESSION_CLAIM, /* the segment after the sighted one */
    SUCCESSION_LEAVE,
};

/* A link to the leader of `epoch` is up. The lease is renewed only by succession_heard. */
void succession_linked(struct succession *succession, int epoch);
void succession_heard(struct succession *succession);
void succession_unlinked(struct succession *succession);

/* Call it every T/8. Returns whether the lease has lapsed. */
bool succession_tick(struct succession *succession);

/* Nobody listens where the leader of `epoch` did. */
void succession_refused(struct succession *succession, int epoch, double now_s);

/* While `searching`, call this with each look at the run directory. */
enum succession_move succession_decide(struct succession *succession,
                                       const struct sighting *sighting, double now_s);

/* For one that has claimed the lead: how long until the old leader's workers are surely gone. */
double succession_wait_for_predecessor_s(const struct succession *succession);

/* And how long until those of the old leader's agents are, which it may keep until it yields. */
double succession_wait_for_agents_s(double timeout_s);

/* Whether a leader that is out of touch with an agent must step down: that agent may have replaced
 * it, and it has been unable to check for `unconfirmed_s`. Ask at each loss and at each tick. */
bool succession_must_yield(double timeout_s, double unconfirmed_s);

/* How long an agent's workers may run, and new ones start. It goes by the steady clock, not by
 * ticks, as the leader goes on counting while the agent is paused. */
struct lease {
    double tick_s;
    double ticked_s;
    double read_s; /* all that had come by then has been read */
    double until_s;
};

/* With the leader's welcome. */
void lease_begin(struct lease *lease, double timeout_s, double now_s);
void lease_tick(struct lease *lease, double now_s);

/* Both return whether `until_s` has moved. Call the first with each message; a leader calls the
 * second instead, and at each tick too. */
bool lease_heard(struct lease *lease, double now_s);
bool lease_lead(struct lease *lease, double now_s, double unconfirmed_s);

#endif
