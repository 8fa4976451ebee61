/* What the subcommands that read a run have in common. */
#ifndef CLI_READING_H
#define CLI_READING_H

#include "cli/options.h"
#include "control/state.h"

struct run_view {
    char *dir; /* absolute */
    struct run_state *state;
    json_t *header; /* of the journal's newest segment, or NULL */
};

/* Parses a command line whose operand is a run directory, replays that run's journal, and returns
 * the status that `show` returns. Says what went wrong if that is not STATUS_DONE. */
int reading_run(int argc, char **argv, const char *usage, const struct cli_option *options,
                int (*show)(const struct run_view *view, const void *choices, struct error *err),
                const void *choices);

/* Reads the journal again. */
bool reading_is_live(const char *dir);

/* Prints one line, or indented text. Takes `value`. */
void reading_print_json(json_t *value, bool indented);

/* Prints text that came from a user or a worker. */
void reading_print_text(const char *text);

#endif
