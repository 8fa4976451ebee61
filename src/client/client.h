/* What the files of libdettrain share. */
#ifndef CLIENT_CLIENT_H
#define CLIENT_CLIENT_H

#include "client/gpu.h"
#include "client/source.h"
#include "format/frame.h"
#include "format/text.h"
#include "format/worker.h"

#include <dettrain.h>
#include <pthread.h>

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
    bool pinned;
};

/* Who copies which of the tensors that are declared replicated. */
struct shares {
    uint64_t layout; /* the checksum of their names, dtypes and shapes */
    int64_t saves;   /* with that layout */
    int *copiers;    /* for each, a rank or SHARES_EVERY_RANK */
};

enum { SHARES_EVERY_RANK = -1 };

struct dettrain {
    int socket;              /* -1 without an agent */
    pthread_mutex_t sending; /* the GPU driver's thread hands saves over */
    pid_t process;
    json_t *welcome;
    struct dettrain_info info;

    struct worker_page *page;
    struct text report;
    const char *last_group; /* and its count of reports; both lie in the welcome */
    json_t *last_counter;
    int64_t stop_at_check; /* -1 until the agents have agreed */
    bool watching_signals;

    bool has_saved, said_short_of_room, said_waiting;
    struct save_buffer buffers[SAVE_BUFFERS_MAX];
    int buffer_count;
    double room_checked_s;
    struct shares shares;
    struct gpu *gpu;
    char *draft; /* the directory that is being filled */
    int64_t draft_step;

    json_t *origin;
    struct restored *restored;
};

/* connection.c */

/* This thread's, behind dettrain_error(). */
struct error *client_error(void);

/* Takes `head`, which may be NULL after a failed allocation. Does nothing without an agent. */
int client_send(struct dettrain *run, json_t *head, const void *body, size_t size, int fd);

/* Handles messages until one of `type` comes, and returns 1 with it in *reply unless that is NULL.
 * Returns 0 after `timeout_s` of silence (negative: no limit). */
int client_await(struct dettrain *run, const char *type, double timeout_s, struct frame *reply);

/* Sends `head`, and awaits the reply. */
int client_ask(struct dettrain *run, json_t *head, const char *type, struct frame *reply);

/* Maps all of a file. */
int client_map(int fd, int protection, int flags, struct mapping *mapping);
void client_unmap(struct mapping *mapping);

/* buffers.c */

/* Sets *buffer to a free one of at least `size` bytes, or to NULL if there is no room for it. */
int buffers_get(struct dettrain *run, size_t size, struct save_buffer **buffer);
void buffers_release(struct dettrain *run, int64_t buffer_id);
void buffers_clear(struct dettrain *run);

/* room.c */

/* The bytes that each of the node's ranks can take before the job's or the node's memory is full,
 * if all of them again need as much as they did at their peak. */
size_t room_per_rank(const struct dettrain *run);

/* shares.c */

/* Collective. Sets each tensor's copier: one rank, or SHARES_EVERY_RANK. */
int shares_assign(struct dettrain *run, const struct source *source, int *copiers);

/* directory.c */

/* Starts a save whose files this worker writes itself, under run->draft. */
int directory_open_draft(struct dettrain *run, int64_t step);
/* Ends it. Takes `files`: their manifest entries, or NULL for the agent to find them. */
int directory_hand_over(struct dettrain *run, int flags, json_t *files);
void directory_clear(struct dettrain *run);

/* report.c */

/* A copy of how many reports each group has had, for a save to carry. */
json_t *report_iterations(const struct dettrain *run);

/* restore.c */
void restore_clear(struct dettrain *run);

#endif
