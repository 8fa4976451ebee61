#include "format/worker.h"

#include <stddef.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

void worker_ring_put(struct worker_page *page, uint64_t position, const void *bytes, size_t size)
{
    size_t start = position % WORKER_RING_BYTES;
    size_t first = MIN(size, WORKER_RING_BYTES - start);
    memcpy(page->ring + start, bytes, first);
    memcpy(page->ring, (const char *)bytes + first, size - first);
}

void worker_ring_get(const struct worker_page *page, uint64_t position, void *bytes, size_t size)
{
    size_t start = position % WORKER_RING_BYTES;
    size_t first = MIN(size, WORKER_RING_BYTES - start);
    memcpy(mempcpy(bytes, page->ring + start, first), page->ring, size - first);
}

socklen_t worker_socket_address(const char *name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof address->sun_path - 1);
    memcpy(address->sun_path + 1, name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

bool worker_peer_is_us(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}
