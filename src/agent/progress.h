/* How far the running trials are: live on a terminal, in ever sparser lines in a log. */
#ifndef AGENT_PROGRESS_H
#define AGENT_PROGRESS_H

#include "agent/console.h"

#include <jansson.h>

struct progress;

struct progress *progress_create(struct console *console);
void progress_destroy(struct progress *progress);

/* `news` is {trial, attempt}, with any of step, total and metrics: {GROUP: {NAME: VALUE}}. */
void progress_update(struct progress *progress, const json_t *news);

/* A new {TRIAL: {attempt, step, total}}. */
json_t *progress_summary(const struct progress *progress);

/* Shows the last figures for good. */
void progress_end(struct progress *progress);

#endif
