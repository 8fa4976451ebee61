/* The run directory, in memory. What blocks must be called on a lane. */
#ifndef SIM_DISK_H
#define SIM_DISK_H

#include "engine.h"
#include "store/segments.h"

#define RUN_DIR "run"

/* Promises of the storage that the product rests on. Breaking one shows that the checks bite. */
enum lie { LIE_NONE, LIE_CACHED_LOOKUP, LIE_EARLY_SYNC };

extern const struct segment_store DISK_SEGMENTS;

struct pulse {
    int epoch;
    double time_s;
};

void disk_begin(void);
int disk_newest_segment(void);

/* What the host wrote and did not sync is torn. */
void disk_lose_power(const struct host *host);

/* These block, and the last ones return whether they succeeded. */
struct pulse disk_read_pulse(void);
void disk_write_pulse(int epoch);
/* `command` has the checkpoint's {trial, name}; `part` is a group's {step, first_rank, ranks}. */
bool disk_write_part(const json_t *command, json_t *part);
bool disk_commit(const json_t *command);
bool disk_remove(const json_t *command);

/* The step of a committed checkpoint whose parts are all there and agree, or else -1. */
int disk_checkpoint_step(int trial, const char *name);

#endif
