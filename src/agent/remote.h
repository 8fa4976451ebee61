/* The run's copy in an object store, made by rclone. Credentials go to it in its environment. */
#ifndef AGENT_REMOTE_H
#define AGENT_REMOTE_H

#include "util/error.h"

#include <jansson.h>

/* Called after each call below has had its effect. `event` is for the controller, or NULL. */
typedef void remote_fn(void *context, json_t *event);

struct remote;

/* Syncs the journal, metrics and logs from time to time. */
struct remote *remote_create(const json_t *config, const char *dir, const char *run_id,
                             remote_fn *fn, void *context);

/* The rest accept NULL. */
void remote_upload(struct remote *remote, int trial, const char *name);
void remote_remove(struct remote *remote, int trial, const char *name);

/* Both end any upload; the first then syncs one last time. */
void remote_finish(struct remote *remote);
void remote_abandon(struct remote *remote);

bool remote_is_idle(const struct remote *remote);
void remote_destroy(struct remote *remote);

#endif
