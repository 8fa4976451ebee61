/* What the files of libdettrain share. */
#ifndef CLIENT_CLIENT_H
#define CLIENT_CLIENT_H

#include "format/frame.h"
#include "format/safetensors.h"
#include "format/worker.h"

#include <dettrain.h>

/* One being written to storage, the newest whole one, and one to fill. */
enum { SAVE_BUFFERS_MAX = 3 };

struct mapping {
    void *bytes;
    size_t size;
};

struct save_buffer {
    int fd;
    int64_t id;
    struct mapping memory;
    bool with_agent;
};

struct dettrain {
    int socket; /* -1 without an agent */
    json_t *welcome;
    struct dettrain_info info;

    struct worker_page *page;
    int64_t stop_at_check; /* -1 until the agents have agreed */
    bool watching_signals;

    struct save_buffer buffers[SAVE_BUFFERS_MAX];
    int buffer_count;
    struct mapping restored;
    struct safetensors_view restored_view;
};

/* This thread's, behind dettrain_error(). */
struct error *client_error(void);

/* Takes `head`, which may be NULL after a failed allocation. Does nothing without an agent. */
int client_send(struct dettrain *run, json_t *head, const void *body, size_t size, int fd);

/* Handles messages until one of `type` comes, and returns 1 with it in *reply unless that is NULL.
 * Returns 0 after `timeout_s` of silence (negative: no limit). */
int client_await(struct dettrain *run, const char *type, double timeout_s, struct frame *reply);

/* Maps all of a file. */
int client_map(int fd, int protection, int flags, struct mapping *mapping);

void save_release(struct dettrain *run, int64_t buffer_id);
void save_clear(struct dettrain *run);

#endif
