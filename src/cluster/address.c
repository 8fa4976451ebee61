#include "cluster/address.h"

#include "cluster/process.h"
#include "util/alloc.h"
#include "util/json.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>

struct bits {
    int family;
    unsigned char bytes[sizeof(struct in6_addr)];
};

static struct bits bits_of(const struct sockaddr *address)
{
    struct bits bits = {.family = address ? address->sa_family : AF_UNSPEC};
    const struct in6_addr *v6 = address ? &((const struct sockaddr_in6 *)address)->sin6_addr : NULL;
    if (bits.family == AF_INET) {
        memcpy(bits.bytes, &((const struct sockaddr_in *)address)->sin_addr, 4);
    } else if (bits.family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(v6)) {
        bits.family = AF_INET;
        memcpy(bits.bytes, v6->s6_addr + 12, 4);
    } else if (bits.family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(v6)) {
        memcpy(bits.bytes, v6, sizeof *v6);
    } else {
        bits.family = AF_UNSPEC;
    }
    return bits;
}

static char *text_of(const struct sockaddr *address)
{
    struct bits bits = bits_of(address);
    char text[INET6_ADDRSTRLEN];
    return inet_ntop(bits.family, bits.bytes, text, sizeof text) ? xstrdup(text) : NULL;
}

socklen_t address_parse(const char *address, int port, struct sockaddr_storage *out)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = v4.sin_port};
    if (inet_pton(AF_INET, address, &v4.sin_addr) == 1) {
        memcpy(out, &v4, sizeof v4);
        return sizeof v4;
    }
    memcpy(out, &v6, sizeof v6);
    return inet_pton(AF_INET6, address, &((struct sockaddr_in6 *)out)->sin6_addr) == 1 ? sizeof v6
                                                                                       : 0;
}

static bool matches(const struct ifaddrs *entry, const char *name_or_cidr)
{
    const char *slash = strchrnul(name_or_cidr, '/');
    AUTO_FREE char *network_text = xformat("%.*s", (int)(slash - name_or_cidr), name_or_cidr);
    struct sockaddr_storage parsed;
    if (!address_parse(network_text, 0, &parsed))
        return strcmp(entry->ifa_name, name_or_cidr) == 0;
    struct bits network = bits_of((struct sockaddr *)&parsed);
    struct bits own = bits_of(entry->ifa_addr);
    long length = *slash ? strtol(slash + 1, NULL, 10) : 128;
    for (long bit = 0; bit < length && bit < 128; bit++)
        if ((network.bytes[bit / 8] ^ own.bytes[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return network.family == own.family;
}

static bool starts_with_any(const char *name, const char *const *prefixes)
{
    for (; *prefixes; prefixes++)
        if (strncmp(name, *prefixes, strlen(*prefixes)) == 0)
            return true;
    return false;
}

enum { TIER_FABRIC, TIER_PLAIN, TIER_CONTAINERS, TIERS };

/* Lower is better; within a tier, IPv4 comes first. */
static size_t rank_of(const struct ifaddrs *entry, const json_t *preferred)
{
    static const char *const fabrics[] = {"ib", "hsn", NULL};
    static const char *const containers[] = {"docker", "virbr", "podman", "cni", "lxcbr", NULL};
    size_t tier = json_array_size(preferred);
    tier += starts_with_any(entry->ifa_name, fabrics)      ? TIER_FABRIC
            : starts_with_any(entry->ifa_name, containers) ? TIER_CONTAINERS
                                                           : TIER_PLAIN;
    JSON_EACH(wish, preferred)
        if (wish_index < tier && matches(entry, json_string_value(wish)))
            tier = wish_index;
    return tier * 2 + (entry->ifa_addr->sa_family == AF_INET6);
}

json_t *address_list(const json_t *preferred)
{
    json_t *addresses = json_array();
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return addresses;
    for (size_t rank = 0; rank < (json_array_size(preferred) + TIERS) * 2; rank++) {
        for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
            AUTO_FREE char *text = text_of(entry->ifa_addr);
            if (text && (entry->ifa_flags & IFF_UP) && !(entry->ifa_flags & IFF_LOOPBACK) &&
                rank_of(entry, preferred) == rank)
                json_array_append_new(addresses, json_string(text));
        }
    }
    freeifaddrs(all);
    return addresses;
}

json_t *address_candidates(const json_t *peer)
{
    json_auto_t *self = process_identity();
    if (process_same_node(peer, self))
        return json_pack("[ss]", "127.0.0.1", "::1");
    json_auto_t *own = address_list(NULL);
    json_t *candidates = json_array();
    JSON_EACH(address, json_at(peer, "addresses")) {
        bool ours = false;
        JSON_EACH(mine, own)
            ours |= json_equal(mine, address);
        if (!ours && json_is_string(address))
            json_array_append(candidates, address);
    }
    return candidates;
}

char *address_interface(const char *address)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) < 0)
        return NULL;
    char *name = NULL;
    for (const struct ifaddrs *entry = all; entry && !name; entry = entry->ifa_next) {
        AUTO_FREE char *text = text_of(entry->ifa_addr);
        if (text && strcmp(text, address) == 0)
            name = xstrdup(entry->ifa_name);
    }
    freeifaddrs(all);
    return name;
}

bool address_is_loopback(const char *address)
{
    return strncmp(address, "127.", 4) == 0 || strcmp(address, "::1") == 0;
}

char *address_of_socket(int socket, bool peer)
{
    struct sockaddr_storage storage = {0};
    struct sockaddr *address = (struct sockaddr *)&storage;
    socklen_t size = sizeof storage;
    int result = peer ? getpeername(socket, address, &size) : getsockname(socket, address, &size);
    char *text = result < 0 ? NULL : text_of(address);
    return text ? text : xstrdup("127.0.0.1");
}

static int bind_any(const char *wildcard, int *port)
{
    struct sockaddr_storage address;
    socklen_t size = address_parse(wildcard, 0, &address);
    int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, (struct sockaddr *)&address, size) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0) {
        release_descriptor(&fd);
        return -1;
    }
    /* The port lies at the same place in both families. */
    *port = ntohs(((struct sockaddr_in6 *)&address)->sin6_port);
    return fd;
}

int address_bind_any(int *port, struct error *err)
{
    int fd = bind_any("::", port);
    if (fd < 0)
        fd = bind_any("0.0.0.0", port);
    return fd < 0 ? error_sys(err, "cannot get a port") : fd;
}
