/* Where a run's checkpoints go, and the one from elsewhere that its trials start from. Blocks. */
#ifndef AGENT_SOURCE_H
#define AGENT_SOURCE_H

#include "config/experiment.h"
#include "control/state.h"

/* Makes `checkpoints` a link into checkpoint_storage's directory, if it has one. */
int source_place_checkpoints(const struct experiment *experiment, const char *dir,
                             struct error *err);

/* Gives the run a copy of the searcher's source, which the run that it came from may remove. */
int source_fetch(const struct experiment *experiment, const char *dir, struct error *err);

/* Where that copy is, or NULL if the config has no source. The caller frees it. */
char *source_path(const struct experiment *experiment, const char *dir);

#endif
