/* What a worker runs: `wrapper`, `command` and the user's variables, filled in for one trial. */
#ifndef CONFIG_COMMAND_H
#define CONFIG_COMMAND_H

#include "config/experiment.h"
#include "config/field.h"

struct role {
    const char *name;
    const json_t *command;
    int first_rank, size;
};

/* Without `roles`, there is one for all ranks. */
struct role command_role(const struct experiment *experiment, int rank, int size);

/* The fewest slots that give each role one. */
int command_least_slots(const struct experiment *experiment);

/* These two are new. */
json_t *command_setup_argv(const struct experiment *experiment);
char *command_resume_pattern(const struct experiment *experiment, const json_t *hparams,
                             const json_t *builtins);

/* Returns a new array of strings: the argv of `command`, with resume.args if `builtins` has a
 * checkpoint. `builtins` holds trial_dir, trial_id, seed, slots and nodes; a hyperparameter of the
 * same name wins. Where a shell needs variables to keep values literal, they are added to `env`, an
 * object of strings. A string that needs no shell is run without one, so that the worker is the
 * program itself. */
json_t *command_argv(const struct experiment *experiment, const json_t *command,
                     const json_t *hparams, const json_t *builtins, json_t *env);

/* Applies environment.environment_variables to `env`, in order, expanding $A and ${A} from it.
 * Values are bytes: set them with json_string_nocheck. */
void command_apply_variables(const struct experiment *experiment, json_t *env);

/* Checks that every trial can fill in `wrapper` and `command`. `config` is `root`, resolved. */
int command_check(const struct field *root, const json_t *config, struct error *err);

#endif
