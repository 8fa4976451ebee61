/* What a seed runs: the cluster, the experiment and its program, and which faults may strike. */
#ifndef SIM_SCENARIO_H
#define SIM_SCENARIO_H

#include "config/experiment.h"
#include "disk.h"

/* What the command line fixes; 0 leaves it to the seed. */
struct settings {
    int nodes, slots;
    enum lie lie;
};

/* A checkpoint of every such step must be committed. */
enum { KEEP_EVERY = 5 };

extern struct scenario {
    int nodes, slots_per_node;
    double timeout_s;                              /* timeouts.node */
    double net_latency_s, disk_latency_s, write_s; /* the most */
    enum lie lie;

    struct experiment *experiment;
    int trials; /* at least */

    int least_slots;

    int steps, validate_every;
    int save_every; /* 0 for a program that does not use the library */
    double step_s;
    bool gathers;      /* after each step, through the leader */
    bool notices_loss; /* of a peer, and exits; else it hangs */

    int faults;
    bool only_leader_fails; /* once, and nothing else goes wrong */
} scenario;

void scenario_choose(const struct settings *settings);

/* How long the experiment would take on the fewest slots, if nothing went wrong. */
double scenario_length_s(void);

/* What the program reports. */
double scenario_metric(int trial, int step);

#endif
