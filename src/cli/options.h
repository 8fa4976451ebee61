/* A subcommand's command line, from one table that also gives its --help. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "util/error.h"

/* Exactly one of `flag`, `value` and `values` is set. A table ends with an empty row. */
struct cli_option {
    const char *name;
    char letter;
    const char *argument; /* its name in --help */
    const char *help;
    bool *flag;
    const char **value;
    const char ***values; /* gets a NULL-ended list, never NULL, that the caller frees */
};

/* Parses a command line with exactly one operand, and returns that. `usage` is such as
 * "check EXP.yaml". Prints and exits on --help; on a mistake, returns NULL. */
const char *options_parse(int argc, char **argv, const char *usage,
                          const struct cli_option *options, struct error *err);

/* "dettrain" and the NULL-ended `words`, quoted for a shell. The caller frees it. */
char *options_quote(char **words);

/* The value of an option that takes a count; -1 if `text` is NULL. */
int options_number(const char *text, const char *option, int *number, struct error *err);

#endif
