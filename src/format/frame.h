/* Every message between our processes is a frame: a prefix of three little-endian 32-bit numbers
 * (head size, body size, 1 if a descriptor comes with it), a JSON object with a "type" as the head,
 * and a body of raw bytes. */
#ifndef FORMAT_FRAME_H
#define FORMAT_FRAME_H

#include "util/error.h"

#include <jansson.h>
#include <sys/types.h>

enum { FRAME_PREFIX_BYTES = 12, FRAME_PART_MAX = 256 << 20 };

struct frame {
    json_t *head;
    void *body;
    size_t body_size;
    int fd; /* -1 if none */
};

struct frame_prefix {
    size_t head_size, body_size;
    bool has_fd;
};

/* The bytes of a frame, which the caller frees; NULL if it is too large or memory ran out. */
void *frame_encode(const struct frame *frame, size_t *size);

int frame_decode_prefix(const void *bytes, struct frame_prefix *prefix, struct error *err);
json_t *frame_decode_head(const void *bytes, size_t size, struct error *err);

/* One sendmsg or recvmsg on a local socket. `passed_fd` is -1 for none. */
ssize_t frame_write_some(int socket, const void *bytes, size_t size, int passed_fd);
ssize_t frame_read_some(int socket, void *bytes, size_t size, int *passed_fd);

/* Blocking, for processes with no event loop. */
int frame_send(int socket, const struct frame *frame, struct error *err);

/* Returns 1 with a frame to clear, 0 if none began within `timeout_s` (negative: no limit), or -1,
 * also when the peer has closed. */
int frame_receive(int socket, struct frame *frame, double timeout_s, struct error *err);

void frame_clear(struct frame *frame);

/* A body that holds several byte strings has each one after its 32-bit size. */
enum { FRAME_ITEM_PREFIX_BYTES = 4 };
void frame_put_size(void *to, size_t size);

/* Returns the item at *offset and moves past it; NULL at the end, or if it does not fit. */
const void *frame_next_item(const void *body, size_t body_size, size_t *offset, size_t *item_size);

#endif
