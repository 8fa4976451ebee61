/* Numeric addresses, as text. Names are never looked up. */
#ifndef CLUSTER_ADDRESS_H
#define CLUSTER_ADDRESS_H

#include "util/error.h"

#include <jansson.h>
#include <sys/socket.h>

/* A new array of the addresses that other nodes might reach us by, best first. `preferred` holds
 * interface names and CIDRs, or is NULL. */
json_t *address_list(const json_t *preferred);

/* A new array of those to try for a peer, from its {host, boot, addresses}: loopback on this node,
 * and elsewhere none that is ours too, such as docker0's. */
json_t *address_candidates(const json_t *peer);

/* The name of the interface that has `address`, or NULL. The caller frees it. */
char *address_interface(const char *address);

bool address_is_loopback(const char *address);

/* Returns the length, or 0 if it is no address. */
socklen_t address_parse(const char *address, int port, struct sockaddr_storage *out);

/* Of one end of a connected socket. The caller frees it. */
char *address_of_socket(int socket, bool peer);

/* A TCP socket on a free port of every interface, in both families where there are both. */
int address_bind_any(int *port, struct error *err);

#endif
