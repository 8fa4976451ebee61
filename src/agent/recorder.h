/* Gathers this agent's metrics and logs, and appends them to the run directory from a lane. */
#ifndef AGENT_RECORDER_H
#define AGENT_RECORDER_H

#include "loop/lane.h"
#include "store/stream.h"

struct recorder;

struct recorder *recorder_create(const char *dir, int epoch, int agent, lane_fn *on_progress,
                                 void *context);
void recorder_destroy(struct recorder *recorder);

void recorder_add(struct recorder *recorder, enum stream_kind kind, struct stream_source source,
                  const char *bytes, size_t size);

/* Writes everything out now, and syncs the metrics. Then calls `done`, unless that is NULL, with
 * the reason if they are not durable. */
void recorder_sync(struct recorder *recorder, void (*done)(void *context, const char *fault),
                   void *context);

size_t recorder_backlog(const struct recorder *recorder);
bool recorder_is_idle(const struct recorder *recorder);

#endif
