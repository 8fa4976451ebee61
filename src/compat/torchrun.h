/* Runs what torchrun's flags ask for, as an experiment of one trial. */
#ifndef COMPAT_TORCHRUN_H
#define COMPAT_TORCHRUN_H

#include "cluster/launch.h"

/* `words` are torchrun's arguments, up to a NULL. `command` is the whole command line, quoted for a
 * shell. Returns the exit status. */
int torchrun_run(char **words, const struct launch *launch, const char *command,
                 bool (*run_is_live)(const char *dir));

#endif
