/* The small languages inside torchrun's values. A `label` starts each message. */
#ifndef COMPAT_VALUES_H
#define COMPAT_VALUES_H

#include "util/error.h"

#include <jansson.h>

int value_number(const char *label, const char *text, int min, int max, int *number,
                 struct error *err);
int value_seconds(const char *label, const char *text, double *seconds, struct error *err);

/* A new list of the pieces between separators, without blanks around them. Empty text has none. */
json_t *value_split(const char *text, char separator);

/* A new list of the words between commas, where two commas stand for one. */
json_t *value_words(const char *text);

/* "3" or "0:1,1:2" as a new map from a local rank, or "*", to a number. */
json_t *value_streams(const char *label, const char *text, struct error *err);

/* HOST, HOST:PORT, [V6] or [V6]:PORT. Returns the host, which the caller frees. */
char *value_endpoint(const char *text, int *port, struct error *err);

/* Python's Template.safe_substitute: $name and ${name} from `macros`, and $$. The caller frees it.
 */
char *value_substitute(const char *text, const json_t *macros);

#endif
