/* The protocol between libdettrain and its agent: frames on an abstract socket.
 *
 *   worker                                      agent
 *   hello {protocol, worker}                    welcome {...the context} + the shared page
 *   restore                                     restored {step or null} + a safetensors file
 *   exchange {local, to_root} + bytes           exchanged + each rank's bytes, as items
 *   save {step, keep, buffer, bytes} + memory   release {buffer}, once it may be overwritten
 *   stop_request                                stop_at {check}, also unasked
 *   report {group, step, metrics}
 *   total {steps}
 *   give_up {verdict, reason}                   refused {reason}, for any message; then it closes
 */
#ifndef FORMAT_WORKER_H
#define FORMAT_WORKER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { WORKER_PROTOCOL = 1 };

#define WORKER_SOCKET_VARIABLE "DETTRAIN_SOCKET"
#define WORKER_ID_VARIABLE "DETTRAIN_WORKER"

/* Memory that a worker shares with its agent. Ranks agree on a stop through it with no message per
 * step: each agent sets WORKER_STOP_PENDING and reads in the same operation how many checks its
 * worker has passed. A worker that sees the bit waits to be told the highest such count. */
struct worker_page {
    _Atomic unsigned long long stop_checks; /* WORKER_ONE_CHECK for each, plus the bit */
};

enum { WORKER_STOP_PENDING = 1, WORKER_ONE_CHECK = 2 };

socklen_t worker_socket_address(const char *name, struct sockaddr_un *address);

/* Anyone on the node can reach an abstract socket, so both ends check this. */
bool worker_peer_is_us(int socket);

#endif
