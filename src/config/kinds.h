/* The kinds of value that keys take: each is a `resolve` for the table of keys. */
#ifndef CONFIG_KINDS_H
#define CONFIG_KINDS_H

#include "config/keys.h"

typedef json_t *kind_resolver(const struct key *key, const struct field *field, struct error *err);

kind_resolver kind_boolean;
kind_resolver kind_integer; /* from `min` to `max` */
kind_resolver kind_choice;  /* one of `choices` */
kind_resolver kind_map;     /* with anything in it */

kind_resolver kind_text;
kind_resolver kind_name;       /* text that is not empty */
kind_resolver kind_names;      /* a list of them, or one alone */
kind_resolver kind_interfaces; /* names, among which CIDRs are checked */
kind_resolver kind_argv;
kind_resolver kind_command; /* an argv or a string */

kind_resolver kind_length; /* {UNIT: N}, N from `min` to `max` */
kind_resolver kind_length_or_batches;
kind_resolver kind_duration; /* to seconds */
kind_resolver kind_signal;   /* to a name without SIG */

/* The number of a signal as kind_signal names it. */
int signal_number(const char *name);

#endif
