/* Runs what torchrun's flags ask for, as an experiment of one trial. */
#ifndef COMPAT_TORCHRUN_H
#define COMPAT_TORCHRUN_H

#include "cluster/launch.h"
#include "compat/flags.h"

/* `command` is the command line, quoted for a shell. Returns the exit status, or -1 for bad
 * usage. */
int torchrun_run(const struct flags *flags, const struct launch *launch, const char *command,
                 struct error *err);

#endif
