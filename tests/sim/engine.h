/* Simulated time, chance and threads. One seed runs at a time, and decides all that happens. */
#ifndef SIM_ENGINE_H
#define SIM_ENGINE_H

#include "util/error.h"

#include <jansson.h>
#include <stdint.h>

/* An agent's process and the node that it has to itself. */
struct host {
    int number;
    bool dead, powered_off;
    double paused_until_s;
    double stalled_until_s; /* its storage */
    double cut_until_s;     /* from `cut_from`, or else from all that are not cut off with it */
    const struct host *cut_from;
    int failing_writes;
    struct link *links;
};

typedef void action_fn(void *context);

/* engine.c */

void engine_begin(uint32_t seed, bool traced);
/* Runs the next timer. Returns false if there is none. */
bool engine_step(void);
void engine_end(void);

double now_s(void);
/* Moves the clock on, if nothing else would happen meanwhile. */
bool skip_time(double delay_s);

/* Zeroed memory that lasts as long as the seed, so that nothing is left pointing at freed memory.
 * `clear`, unless NULL, then releases what it holds. */
void *allocate(size_t size, action_fn *clear);

/* Takes `value`, and keeps it as long. */
json_t *retain(json_t *value);

int pick(int least, int most);
bool one_in(int count);
double between(double least, double most);

/* `host` may be NULL. */
void trace(const struct host *host, const char *format, ...) PRINTF_LIKE(2, 3);
void trace_json(const struct host *host, const char *what, const json_t *value);

_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1, 2);
#define REQUIRE(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))

/* It waits while its host is paused, and dies with it. One with no host always fires. */
struct timer {
    action_fn *fn;
    void *context;
    const struct host *host;
    uint64_t ticket; /* 0 unless it is set */
    double at_s;
};

struct timer timer_for(const struct host *host, action_fn *fn, void *context);
void timer_after(struct timer *timer, double delay_s);
/* The same, but keeps an earlier time. */
void timer_within(struct timer *timer, double delay_s);
void timer_stop(struct timer *timer);

/* lane.c: as loop/lane.h, on a coroutine, so that anything may happen while its work blocks. */

struct lane *lane_for(struct host *host);
/* `done` may be NULL. If the host dies, work under way runs to its end, and nothing follows. */
void lane_add(struct lane *lane, action_fn *work, action_fn *done, void *context);
bool lane_is_busy(const struct lane *lane);

/* For work on a lane. */
struct host *lane_host(void);
void lane_sleep(double delay_s);

#endif
