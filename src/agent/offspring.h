/* This process's children, as /proc shows them. Their ids cannot be reused before we reap them. */
#ifndef AGENT_OFFSPRING_H
#define AGENT_OFFSPRING_H

#include <stdbool.h>
#include <sys/types.h>

struct offspring {
    pid_t pid, parent, group, session;
    char state;
    char name[16];
};

/* Of any process. False once it is gone. */
bool offspring_describe(pid_t pid, struct offspring *out);

/* Signals the children that `chosen` accepts, or all if it is NULL, and returns how many those are,
 * zombies included. Signal 0 only counts. */
int offspring_signal(int number, bool (*chosen)(const struct offspring *child, void *context),
                     void *context);

#endif
