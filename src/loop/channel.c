#include "loop/channel.h"

#include "loop/loop.h"
#include "util/alloc.h"

#include <event2/buffer.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <utlist.h>

/* Bytes to send, or a descriptor that has arrived ahead of its frame's end. */
struct parcel {
    char *bytes;
    size_t size, sent;
    int fd;
    struct parcel *prev, *next;
};

struct channel {
    int socket;
    channel_fn *fn; /* NULL once closed or destroyed */
    void *context;
    struct watch *readable, *writable;
    struct evbuffer *input;
    struct parcel *arrived, *outgoing;
    bool reading, destroyed;
};

static void drop_first(struct parcel **queue)
{
    struct parcel *parcel = *queue;
    DL_DELETE(*queue, parcel);
    release_descriptor(&parcel->fd);
    free(parcel->bytes);
    free(parcel);
}

static void enqueue(struct parcel **queue, char *bytes, size_t size, int fd)
{
    struct parcel *parcel = xmalloc(sizeof *parcel);
    *parcel = (struct parcel){.bytes = bytes, .size = size, .fd = fd};
    DL_APPEND(*queue, parcel);
}

int channel_take_frame(struct evbuffer *buffer, struct frame *frame, bool *wants_fd)
{
    struct frame_prefix prefix;
    const unsigned char *bytes = evbuffer_pullup(buffer, FRAME_PREFIX_BYTES);
    if (!bytes)
        return 0;
    if (frame_decode_prefix(bytes, &prefix, NULL) < 0)
        return -1;
    size_t body_start = FRAME_PREFIX_BYTES + prefix.head_size;
    if (evbuffer_get_length(buffer) < body_start + prefix.body_size)
        return 0;
    bytes = evbuffer_pullup(buffer, (ssize_t)body_start);
    json_t *head = frame_decode_head(bytes + FRAME_PREFIX_BYTES, prefix.head_size, NULL);
    if (!head)
        return -1;
    *frame = (struct frame){head, xmalloc(prefix.body_size), prefix.body_size, -1};
    *wants_fd = prefix.has_fd;
    evbuffer_drain(buffer, body_start);
    evbuffer_remove(buffer, frame->body, frame->body_size);
    return 1;
}

static int deliver_frames(struct channel *channel)
{
    struct frame frame;
    bool wants_fd;
    int taken = 0;
    while (channel->fn && (taken = channel_take_frame(channel->input, &frame, &wants_fd)) == 1) {
        if (wants_fd && channel->arrived) {
            frame.fd = channel->arrived->fd;
            channel->arrived->fd = -1;
            drop_first(&channel->arrived);
        }
        channel->fn(channel->context, &frame);
        frame_clear(&frame);
    }
    return taken;
}

/* Returns whether there may be more to read. */
static bool read_once(struct channel *channel)
{
    char bytes[64 << 10];
    int fd;
    ssize_t got = frame_read_some(channel->socket, bytes, sizeof bytes, &fd);
    if (got < 0 && errno == EAGAIN)
        return false;
    if (fd >= 0)
        enqueue(&channel->arrived, NULL, 0, fd);
    if (got > 0 && evbuffer_add(channel->input, bytes, (size_t)got) == 0 &&
        deliver_frames(channel) >= 0)
        return true;
    channel_fn *fn = channel->fn;
    channel->fn = NULL;
    watch_stop(channel->readable);
    if (fn)
        fn(channel->context, NULL);
    return false;
}

static void read_input(struct channel *channel, bool until_empty)
{
    if (channel->reading)
        return;
    channel->reading = true;
    while (channel->fn && read_once(channel) && until_empty)
        continue;
    channel->reading = false;
    if (channel->destroyed)
        channel_destroy(channel);
}

static void on_readable(void *context)
{
    read_input(context, false);
}

void channel_drain(struct channel *channel)
{
    read_input(channel, true);
}

static void flush(void *context)
{
    struct channel *channel = context;
    for (struct parcel *parcel; (parcel = channel->outgoing);) {
        ssize_t sent =
            frame_write_some(channel->socket, parcel->bytes + parcel->sent,
                             parcel->size - parcel->sent, parcel->sent ? -1 : parcel->fd);
        if (sent < 0 && errno == EAGAIN) {
            watch_start(channel->writable);
            return;
        }
        if (sent < 0 || (parcel->sent += (size_t)sent) == parcel->size)
            drop_first(&channel->outgoing);
    }
    watch_stop(channel->writable);
}

struct channel *channel_create(int socket, channel_fn *fn, void *context)
{
    fcntl(socket, F_SETFL, O_NONBLOCK);
    struct channel *channel = xmalloc(sizeof *channel);
    *channel = (struct channel){.socket = socket,
                                .fn = fn,
                                .context = context,
                                .readable = watch_readable(socket, on_readable, channel),
                                .writable = watch_writable(socket, flush, channel),
                                .input = evbuffer_new()};
    return channel;
}

void channel_send(struct channel *channel, json_t *head, const void *body, size_t size, int fd)
{
    size_t total;
    char *bytes = frame_encode(&(struct frame){head, (void *)body, size, fd}, &total);
    json_decref(head);
    if (!bytes) {
        shutdown(channel->socket, SHUT_RDWR);
        return;
    }
    enqueue(&channel->outgoing, bytes, total, fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0));
    flush(channel);
}

void channel_destroy(struct channel *channel)
{
    if (!channel)
        return;
    channel->fn = NULL;
    channel->destroyed = true;
    if (channel->reading)
        return;
    while (channel->arrived)
        drop_first(&channel->arrived);
    while (channel->outgoing)
        drop_first(&channel->outgoing);
    watch_destroy(channel->readable);
    watch_destroy(channel->writable);
    evbuffer_free(channel->input);
    close(channel->socket);
    free(channel);
}
