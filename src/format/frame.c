#include "format/frame.h"

#include "util/alloc.h"
#include "util/clock.h"

#include <endian.h>
#include <math.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

union control_space {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int))];
};

void frame_put_size(void *to, size_t size)
{
    uint32_t little = htole32((uint32_t)size);
    memcpy(to, &little, sizeof little);
}

static size_t get_size(const char *from)
{
    uint32_t little;
    memcpy(&little, from, sizeof little);
    return le32toh(little);
}

void *frame_encode(const struct frame *frame, size_t *size)
{
    AUTO_FREE char *head = json_dumps(frame->head, JSON_COMPACT);
    size_t head_size = head ? strlen(head) : 0;
    if (!head || head_size > FRAME_PART_MAX || frame->body_size > FRAME_PART_MAX)
        return NULL;
    *size = FRAME_PREFIX_BYTES + head_size + frame->body_size;
    char *bytes = malloc(*size);
    if (!bytes)
        return NULL;
    frame_put_size(bytes, head_size);
    frame_put_size(bytes + 4, frame->body_size);
    frame_put_size(bytes + 8, frame->fd >= 0);
    char *body = mempcpy(bytes + FRAME_PREFIX_BYTES, head, head_size);
    if (frame->body_size)
        memcpy(body, frame->body, frame->body_size);
    return bytes;
}

int frame_decode_prefix(const void *bytes, struct frame_prefix *prefix, struct error *err)
{
    const char *at = bytes;
    *prefix = (struct frame_prefix){get_size(at), get_size(at + 4), get_size(at + 8)};
    if (prefix->head_size > FRAME_PART_MAX || prefix->body_size > FRAME_PART_MAX)
        return error_set(err, "a message is larger than %d MiB", FRAME_PART_MAX >> 20);
    return 0;
}

json_t *frame_decode_head(const void *bytes, size_t size, struct error *err)
{
    json_t *head = json_loadb(bytes, size, 0, NULL);
    if (json_is_string(json_object_get(head, "type")))
        return head;
    json_decref(head);
    error_set(err, "a message is malformed");
    return NULL;
}

ssize_t frame_write_some(int socket, const void *bytes, size_t size, int passed_fd)
{
    union control_space control = {0};
    struct iovec data = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (passed_fd >= 0) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control.bytes;
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(sizeof passed_fd);
        memcpy(control.bytes + CMSG_LEN(0), &passed_fd, sizeof passed_fd);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
}

ssize_t frame_read_some(int socket, void *bytes, size_t size, int *passed_fd)
{
    union control_space control = {0};
    struct iovec data = {bytes, size};
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *passed_fd)};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    *passed_fd = -1;
    if (got > 0 && message.msg_controllen > 0 && control.aligned.cmsg_type == SCM_RIGHTS)
        memcpy(passed_fd, control.bytes + CMSG_LEN(0), sizeof *passed_fd);
    return got;
}

int frame_send(int socket, const struct frame *frame, struct error *err)
{
    size_t size;
    AUTO_FREE char *bytes = frame_encode(frame, &size);
    if (!bytes)
        return error_set(err, "cannot encode a message");
    for (size_t sent = 0; sent < size;) {
        ssize_t more = frame_write_some(socket, bytes + sent, size - sent, sent ? -1 : frame->fd);
        if (more < 0)
            return error_sys(err, "lost the agent");
        sent += (size_t)more;
    }
    return 0;
}

static int read_exactly(int socket, char *bytes, size_t size, int *fd, struct error *err)
{
    for (size_t got = 0; got < size;) {
        int passed_fd;
        ssize_t more = frame_read_some(socket, bytes + got, size - got, &passed_fd);
        if (more <= 0)
            return more ? error_sys(err, "lost the agent") : error_set(err, "lost the agent");
        if (passed_fd >= 0) {
            release_descriptor(fd);
            *fd = passed_fd;
        }
        got += (size_t)more;
    }
    return 0;
}

static bool wait_readable(int socket, double timeout_s)
{
    double deadline_s = clock_steady_s() + timeout_s;
    for (;;) {
        double left_s = fmax(deadline_s - clock_steady_s(), 0);
        int ready = poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1,
                         (int)ceil(fmin(left_s, 3600) * 1000));
        if (ready > 0 || (ready == 0 && left_s == 0))
            return ready;
    }
}

static int read_frame(int socket, struct frame *frame, struct error *err)
{
    char bytes[FRAME_PREFIX_BYTES];
    struct frame_prefix prefix;
    if (read_exactly(socket, bytes, sizeof bytes, &frame->fd, err) < 0 ||
        frame_decode_prefix(bytes, &prefix, err) < 0)
        return -1;
    if (prefix.has_fd && frame->fd < 0)
        return error_set(err, "too many open files");
    AUTO_FREE char *head = malloc(prefix.head_size + 1);
    frame->body = malloc(prefix.body_size + 1);
    frame->body_size = prefix.body_size;
    if (!head || !frame->body)
        return error_set(err, "out of memory");
    if (read_exactly(socket, head, prefix.head_size, &frame->fd, err) < 0 ||
        read_exactly(socket, frame->body, prefix.body_size, &frame->fd, err) < 0)
        return -1;
    frame->head = frame_decode_head(head, prefix.head_size, err);
    return frame->head ? 0 : -1;
}

int frame_receive(int socket, struct frame *frame, double timeout_s, struct error *err)
{
    *frame = (struct frame){.fd = -1};
    if (timeout_s >= 0 && !wait_readable(socket, timeout_s))
        return 0;
    if (read_frame(socket, frame, err) == 0)
        return 1;
    frame_clear(frame);
    return -1;
}

void frame_clear(struct frame *frame)
{
    json_decref(frame->head);
    free(frame->body);
    release_descriptor(&frame->fd);
    *frame = (struct frame){.fd = -1};
}

const void *frame_next_item(const void *body, size_t body_size, size_t *offset, size_t *item_size)
{
    if (body_size - *offset < FRAME_ITEM_PREFIX_BYTES)
        return NULL;
    const char *item = (const char *)body + *offset;
    *item_size = get_size(item);
    if (*item_size > body_size - *offset - FRAME_ITEM_PREFIX_BYTES)
        return NULL;
    *offset += FRAME_ITEM_PREFIX_BYTES + *item_size;
    return item + FRAME_ITEM_PREFIX_BYTES;
}
