/* What must hold of trials, whatever goes wrong. history.h has what must hold of the journal. */
#ifndef SIM_PROMISES_H
#define SIM_PROMISES_H

#include "group.h"

void promises_begin(void);

/* Before the record is applied to the acknowledged state. */
void promises_check_record(const json_t *record);

/* Each of the trial's acknowledged checkpoints is whole in storage. */
void promises_check_checkpoints(int id);

/* Before its workers run. */
void promises_check_launch(const struct group *group);

#endif
