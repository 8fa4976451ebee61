/* torchrun's command line and PET_ variables, read as its argparse would, but left as text. */
#ifndef COMPAT_FLAGS_H
#define COMPAT_FLAGS_H

#include "util/error.h"

#include <jansson.h>

struct flags {
    /* Each flag that was given, by its name with dashes: a string, or a boolean for a switch. */
    json_t *given;
    char **script; /* the script and its arguments, up to a NULL; it may be empty */
};

/* `argv` starts after the subcommand. */
int flags_parse(struct flags *flags, char **argv, struct error *err);

/* The value of a flag, or `fallback`. */
const char *flags_text(const struct flags *flags, const char *name, const char *fallback);
bool flags_on(const struct flags *flags, const char *name);

/* Says of each given flag that has no meaning here why that is. */
void flags_explain_unused(const struct flags *flags);

void flags_print_help(void);
void flags_print_completion(const char *shell);

#endif
