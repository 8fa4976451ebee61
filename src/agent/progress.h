/* How far the running trials are: live on a terminal, in ever sparser lines in a log. */
#ifndef AGENT_PROGRESS_H
#define AGENT_PROGRESS_H

#include "agent/console.h"

#include <jansson.h>

struct progress;

struct progress *progress_create(struct console *console, bool is_search);
void progress_destroy(struct progress *progress);

/* `news` is {trial, attempt}, with any of step, total and metrics: {GROUP: {NAME: VALUE}}; or with
 * busy: {RANK: SHARE}. */
void progress_update(struct progress *progress, const json_t *news);

/* A trial of a search has ended: see the controller's command. */
void progress_tally(struct progress *progress, const json_t *tally, const char *metric);

/* The mean time of a trial's steps so far, or 0. */
double progress_step_s(const struct progress *progress, int id);

/* A new {TRIAL: {attempt, step, total, slow_ranks}}. */
json_t *progress_summary(const struct progress *progress);

/* Shows the last figures for good. */
void progress_end(struct progress *progress);

#endif
