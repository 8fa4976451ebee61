/* The agent's stdout and stderr, written from a lane so that a reader who stalls holds up nothing.
 * Once it exists, say() goes through it. */
#ifndef AGENT_CONSOLE_H
#define AGENT_CONSOLE_H

#include "loop/lane.h"

#include <stddef.h>

struct console;

/* `on_progress` is called whenever something has been written. */
struct console *console_create(lane_fn *on_progress, void *context);
void console_destroy(struct console *console);

/* Writes to `fd`, 1 or 2. If another `source` has left a line open there, that is ended first. Each
 * line starts with `tag`, as does each redrawing after a carriage return. */
void console_write(struct console *console, int fd, const void *source, const char *tag,
                   const char *bytes, size_t size);

/* Whether stderr is a terminal, where console_show_status works. */
bool console_is_live(const struct console *console);

/* Shows a line that is redrawn in place, and gives way to other output. NULL removes it. */
void console_show_status(struct console *console, const char *text);

/* While a write has been blocked for this long, text is dropped and the backlog counts as 0. */
void console_set_patience(struct console *console, double patience_s);

/* Bytes that are yet to be written. */
size_t console_backlog(const struct console *console);

#endif
