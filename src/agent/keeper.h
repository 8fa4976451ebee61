/* The agent's end of a keeper: see keeper_main.c. */
#ifndef AGENT_KEEPER_H
#define AGENT_KEEPER_H

#include "util/error.h"

#include <jansson.h>
#include <sys/types.h>

enum { KEEPER_AGENT_FD = 3, KEEPER_EXTRA_FD = 4 };

struct keeper_exit {
    int wait_status;
    bool killed_by_us;
    bool after_stop_signal;  /* the keeper got TERM or USR1, which Slurm sends to every process */
    const char *unstartable; /* why the program could not be run, or NULL */
};

struct keeper_spec {
    const json_t *argv, *env;
    const json_t *cpus;  /* or NULL */
    const char *scratch; /* or NULL */
    int stdio[3];
    int extra_fd;        /* the program's KEEPER_EXTRA_FD, or -1 */
    bool ignore_warning; /* the program starts with SIGUSR1 ignored */

    /* Each is called once, in this order; the first may be NULL. The keeper is then freed. */
    void (*on_exit)(void *context, const struct keeper_exit *exit);
    void (*on_empty)(void *context);
    void *context;
};

struct keeper;

struct keeper *keeper_start(const struct keeper_spec *spec, struct error *err);

/* keeper_start in two steps, for a keeper that another process may become instead. That one is
 * given *far_end, which the caller closes. The keeper counts as killed if all copies close unused.
 */
struct keeper *keeper_create(const struct keeper_spec *spec, int *far_end, struct error *err);
int keeper_spawn(struct keeper *keeper, const struct keeper_spec *spec, int far_end,
                 struct error *err);

/* 0 before the program has started, and after its exit has been reported. */
pid_t keeper_program_pid(const struct keeper *keeper);

/* From now on, the keeper kills its tree, as if told to, unless renewed within `lease_s`. Time in
 * which the keeper itself is suspended does not count. */
void keeper_renew(struct keeper *keeper, double lease_s);

/* Signals the program's process group. SIGKILL ends the whole tree. */
void keeper_signal(struct keeper *keeper, int number);

#endif
