/* Collects a worker's reports from the ring that they share: see format/worker.h. */
#ifndef AGENT_REPORTS_H
#define AGENT_REPORTS_H

#include <stddef.h>

struct reports;
struct worker;

/* From now on they are collected several times a second. The rest accept NULL. */
struct reports *reports_open(struct worker *worker);

void reports_collect(struct reports *reports);

/* Collects, then records a report that came in a message. */
void reports_add(struct reports *reports, const char *record, size_t size);

/* Collects for the last time. */
void reports_close(struct reports *reports);

#endif
