/* dettrain's own messages: one line on stderr, after "dettrain: ". */
#ifndef UTIL_SAY_H
#define UTIL_SAY_H

#include "util/error.h"

/* Control characters other than newlines are shown as '?', since messages quote users' text. */
void say(const char *format, ...) PRINTF_LIKE(1, 2);

/* Replaces control characters, newlines too unless `keep_newlines`, in place. Returns `text`. */
char *say_defuse(char *text, bool keep_newlines);

/* Sends finished lines to `sink` instead of stderr; NULL undoes that. */
void say_through(void (*sink)(void *context, const char *line), void *context);

#endif
