/* Running a short program of the agent's own, for what it prints. */
#ifndef AGENT_ERRAND_H
#define AGENT_ERRAND_H

#include <jansson.h>

/* Gets its stdout and stderr, cut short if long. A program that could not be run has status -1. */
typedef void errand_fn(void *context, int wait_status, const char *output);

struct errand;

/* Calls `done` later from the loop, once its tree is gone. It is killed after `limit_s`. `env` may
 * be NULL for the agent's own. */
struct errand *errand_start(const json_t *argv, const json_t *env, double limit_s, errand_fn *done,
                            void *context);

/* `done` is still called. */
void errand_kill(struct errand *errand);

#endif
