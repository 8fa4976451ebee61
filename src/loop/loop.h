/* The process's one event loop. A callback may destroy its own watch. */
#ifndef LOOP_LOOP_H
#define LOOP_LOOP_H

struct event_base *loop_base(void);

/* Runs callbacks until loop_quit. */
void loop_run(void);
void loop_quit(void);

struct watch;
typedef void watch_fn(void *context);

/* These are active from the start. */
struct watch *watch_readable(int fd, watch_fn *fn, void *context);
struct watch *watch_signal(int number, watch_fn *fn, void *context);

/* These wait for watch_start or watch_after. */
struct watch *watch_writable(int fd, watch_fn *fn, void *context);
struct watch *watch_timer(watch_fn *fn, void *context);

void watch_start(struct watch *watch);
void watch_stop(struct watch *watch);

/* Fires a timer once, replacing any earlier time. */
void watch_after(struct watch *timer, double delay_s);

/* The same, but keeps an earlier time. */
void watch_within(struct watch *timer, double delay_s);

void watch_destroy(struct watch *watch);

#endif
