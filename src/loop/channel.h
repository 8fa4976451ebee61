/* Frames, with descriptors, over a local socket, without blocking the loop. */
#ifndef LOOP_CHANNEL_H
#define LOOP_CHANNEL_H

#include "format/frame.h"

struct channel;

/* Gets each frame, then NULL once when the peer has closed. It may keep frame->fd by setting that
 * to -1, and may destroy the channel. */
typedef void channel_fn(void *context, struct frame *frame);

/* Takes `socket`. */
struct channel *channel_create(int socket, channel_fn *fn, void *context);

/* Takes `head`, and copies the body and `fd`. A peer that has gone is noticed by reading. */
void channel_send(struct channel *channel, json_t *head, const void *body, size_t size, int fd);

/* Delivers now whatever has arrived. */
void channel_drain(struct channel *channel);

void channel_destroy(struct channel *channel);

struct evbuffer;

/* Moves one frame out of `buffer`. Returns 1 with a frame to clear, whose fd is -1; 0 if it has not
 * all arrived; -1 if it is malformed. */
int channel_take_frame(struct evbuffer *buffer, struct frame *frame, bool *wants_fd);

#endif
