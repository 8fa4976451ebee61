/* A thread that does blocking work in order, so that the loop never waits for a disk or console. */
#ifndef LOOP_LANE_H
#define LOOP_LANE_H

#include <stdbool.h>

struct lane;
typedef void lane_fn(void *job);

struct lane *lane_create(void);

/* `work` runs on the lane's thread, then `done` on the loop. Neither side may touch what the other
 * is using, and jansson values must not be shared unless nobody changes them. */
void lane_submit(struct lane *lane, lane_fn *work, lane_fn *done, void *job);

bool lane_is_idle(const struct lane *lane);

/* Calls `fn` on the loop whenever a job is done. */
void lane_on_progress(struct lane *lane, lane_fn *fn, void *context);

/* A lane that is not idle may be stuck, and is left to end with the process. */
void lane_destroy(struct lane *lane);

#endif
