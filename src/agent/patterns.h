/* Matching the config's patterns against a worker's output, line by line and without colour codes.
 */
#ifndef AGENT_PATTERNS_H
#define AGENT_PATTERNS_H

#include "config/experiment.h"

/* The compiled patterns; NULL if the config has none, which the rest accept. */
struct patterns *patterns_create(const struct experiment *experiment);
void patterns_destroy(struct patterns *patterns);

struct scanner_hooks {
    /* Gets each log policy that matches, once. */
    void (*on_policy)(void *context, const json_t *policy);
    /* Gets {group, step, metrics}, and the value of time_metric as `time`. NULL for other ranks
     * than metric_rank. */
    void (*on_report)(void *context, json_t *report);
    void *context;
};

/* One worker's two streams. */
struct scanner *scanner_create(struct patterns *patterns, const struct scanner_hooks *hooks);

/* Where no pattern gives the step, reports are counted on from here. */
void scanner_count_from(struct scanner *scanner, int64_t step);

void scanner_feed(struct scanner *scanner, int fd, const char *bytes, size_t size);

/* An unfinished last line is matched first. */
void scanner_destroy(struct scanner *scanner);

#endif
