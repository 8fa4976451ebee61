/* Matching the config's patterns against a worker's output. */
#ifndef AGENT_PATTERNS_H
#define AGENT_PATTERNS_H

#include "config/experiment.h"

/* The compiled patterns; NULL if the config has none, which the rest accept. */
struct patterns *patterns_create(const struct experiment *experiment);
void patterns_destroy(struct patterns *patterns);

/* One worker's two streams. */
struct scanner;

/* `on_policy` gets each log policy that matches, once. */
struct scanner *scanner_create(struct patterns *patterns,
                               void (*on_policy)(void *context, const json_t *policy),
                               void *context);
void scanner_feed(struct scanner *scanner, int fd, const char *bytes, size_t size);

/* An unfinished last line is matched first. */
void scanner_destroy(struct scanner *scanner);

#endif
