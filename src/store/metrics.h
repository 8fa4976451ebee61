/* Reports, as lines of JSON in the metrics stream. */
#ifndef STORE_METRICS_H
#define STORE_METRICS_H

#include "util/error.h"

#include <jansson.h>
#include <stdint.h>

/* One line, with its newline, which the caller frees. */
char *metrics_line(int trial, int64_t step, const char *group, double time_s, const json_t *values);

/* The last step of an attempt whose reports were not superseded. */
typedef int64_t metrics_kept_fn(const void *context, int trial, int attempt);

struct metrics;

/* The reports that are there now. */
struct metrics *metrics_open(const char *dir, metrics_kept_fn *kept, const void *context,
                             struct error *err);
void metrics_close(struct metrics *metrics);

/* Visits the lines that count, by trial and then in the order of reporting. */
int metrics_each(struct metrics *metrics,
                 void (*visit)(void *context, const char *line, size_t size), void *context,
                 struct error *err);

#endif
