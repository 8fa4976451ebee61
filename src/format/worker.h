/* The protocol between libdettrain and its agent: frames on an abstract socket.
 *
 *   worker                                      agent
 *   hello {protocol, worker}                    welcome {...the context} + the shared page
 *   restore                                     restored {step or null, ranks, foreign,
 *                                                 directory, path, files: {NAME: true}}
 *   part {rank}                                 part {bytes: [own, share]} + its memory
 *   exchange {local, to_root} + bytes           exchanged + each rank's bytes, as items
 *   save {step, keep, buffer, bytes: [own, share]} + memory
 *                                               release {buffer}, once it may be overwritten
 *   draft {step}                                drafted {path}, where the next save's files go
 *   save {step, keep, drafted, files or directory}
 *   stop_request                                stop_at {check}, also unasked
 *   flush + a report that the ring cannot take  flushed
 *   validated {step, metric}
 *   total {steps}
 *   give_up {verdict, reason}                   refused {reason}, for any message; then it closes
 *
 * Rank 0's saves, and the welcome of an attempt that goes on from one, have {iterations: {GROUP:
 * N}}. A save's memory holds the files of format/part.h: the rank's own, then its share, aligned.
 */
#ifndef FORMAT_WORKER_H
#define FORMAT_WORKER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { WORKER_PROTOCOL = 2, WORKER_RING_BYTES = 256 << 10 };

#define WORKER_SOCKET_VARIABLE "DETTRAIN_SOCKET"
#define WORKER_ID_VARIABLE "DETTRAIN_WORKER"

/* Memory that a worker shares with its agent. Ranks agree on a stop through it with no message per
 * step: each agent sets WORKER_STOP_PENDING and reads in the same operation how many checks its
 * worker has passed. A worker that sees the bit waits to be told the highest such count. */
struct worker_page {
    _Atomic unsigned long long stop_checks; /* WORKER_ONE_CHECK for each, plus the bit */

    /* Reports wait here, where they outlive the worker, until the agent next looks. */
    _Atomic uint64_t ring_written, ring_read; /* bytes, since the start */
    char ring[WORKER_RING_BYTES];
};

/* A report is this, `count` doubles, then the group and the metrics' names, each with its NUL. */
struct worker_report {
    uint32_t size; /* of all that */
    uint32_t count;
    int64_t step;
    int64_t iteration; /* of its group, from 1, across attempts */
    int64_t time_ms;
};

enum { WORKER_STOP_PENDING = 1, WORKER_ONE_CHECK = 2 };

/* Copy at most WORKER_RING_BYTES, around the ring's end. */
void worker_ring_put(struct worker_page *page, uint64_t position, const void *bytes, size_t size);
void worker_ring_get(const struct worker_page *page, uint64_t position, void *bytes, size_t size);

socklen_t worker_socket_address(const char *name, struct sockaddr_un *address);

/* Anyone on the node can reach an abstract socket, so both ends check this. */
bool worker_peer_is_us(int socket);

#endif
