/* What torchrun's flags mean, checked. Strings point into the flags. */
#ifndef COMPAT_SETTINGS_H
#define COMPAT_SETTINGS_H

#include "compat/flags.h"

#include <signal.h>

struct log_settings {
    const char *dir; /* or NULL */
    /* Each maps a local rank, or "*", to its streams: a sum of descriptor numbers. */
    json_t *redirects, *tee;
    json_t *shown_ranks; /* a set; empty for all */
    json_t *filters[2];  /* words, for stdout and stderr */
    const char *prefix;  /* a template */
};

struct settings {
    int min_nodes, max_nodes; /* 0 without --nnodes */
    int workers;              /* for this task */
    bool workers_counted;     /* from its CPUs or GPUs, rather than given as a number */
    int max_restarts;         /* -1 unless given */

    bool standalone;
    int node_rank;       /* -1 unless it is given and counts */
    char *endpoint_host; /* NULL unless given */
    int endpoint_port;
    const char *run_id; /* NULL unless given */
    const char *local_address;
    double join_s, last_call_s, shutdown_s;
    double silence_s; /* after which a node is lost; 0 unless given */

    json_t *program;   /* the start of a worker's argv */
    json_t *arguments; /* the rest, which may hold ${local_rank} */
    const char *role;
    bool virtual_local_rank;
    const char *signal_names;
    sigset_t signals;
    struct log_settings logs;

    json_t *notes;       /* for the user, about what was given but has no effect */
    bool fault_is_local; /* they are refused for what this node lacks */
};

int settings_read(struct settings *settings, const struct flags *flags, struct error *err);

#endif
