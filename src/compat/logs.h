/* torchrun's log and error files. All I/O is done on the storage lane. */
#ifndef COMPAT_LOGS_H
#define COMPAT_LOGS_H

#include "agent/agent.h"
#include "compat/settings.h"

struct logs;
struct worker_log;

/* Borrows `settings`. Both last as long as the process. */
struct logs *logs_create(const struct log_settings *settings, struct error *err);

/* Decides where a worker's streams go, and gives it TORCHELASTIC_ERROR_FILE. The rest of its
 * environment must be final. `tag` goes before the lines of --tee. */
struct worker_log *worker_log_open(struct logs *logs, const struct worker_facts *facts,
                                   const char *tag, struct worker_plan *plan);

/* Worker hooks, whose `state` is the log. Closing frees it. */
void worker_log_write(void *state, int fd, const char *bytes, size_t size);
void worker_log_close(void *state, bool failed, int wait_status);

#endif
