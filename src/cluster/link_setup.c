/* Accepting and dialling links. */
#include "cluster/address.h"
#include "cluster/link.h"
#include "loop/loop.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"

#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <utlist.h>

static const double HANDSHAKE_TIMEOUT_S = 20;
static const double DIAL_STAGGER_S = 0.25;
static const double ACCEPT_PAUSE_S = 0.1;

static const char OTHER_KEY[] = "it has another key";

/* Strangers can connect too, and must not use up our descriptors. */
enum { HANDSHAKES_MAX = 128 };

struct handshake {
    struct endpoint *owner;
    struct bufferevent *stream;
    struct handshake *prev, *next;
};

/* What listening and dialling have in common. */
struct endpoint {
    SSL_CTX *tls; /* made at first use: it takes milliseconds, and a lone agent needs none */
    unsigned char key[LINK_KEY_BYTES];
    struct handshake *handshakes;
    int handshake_count;
    link_ready_fn *fn;
    void *context;
    void (*on_failure)(struct endpoint *endpoint, const char *fault);
};

static unsigned give_key(SSL *session, const char *identity, unsigned char *key, unsigned capacity)
{
    (void)identity;
    const struct endpoint *endpoint = SSL_CTX_get_app_data(SSL_get_SSL_CTX(session));
    if (capacity < LINK_KEY_BYTES)
        return 0;
    memcpy(key, endpoint->key, LINK_KEY_BYTES);
    return LINK_KEY_BYTES;
}

static unsigned offer_key(SSL *session, const char *hint, char *identity,
                          unsigned identity_capacity, unsigned char *key, unsigned capacity)
{
    (void)hint;
    snprintf(identity, identity_capacity, "dettrain");
    return give_key(session, identity, key, capacity);
}

static SSL *new_session(struct endpoint *endpoint, enum bufferevent_ssl_state role)
{
    if (!endpoint->tls && (endpoint->tls = SSL_CTX_new(TLS_method()))) {
        SSL_CTX_set_app_data(endpoint->tls, endpoint);
        SSL_CTX_set_min_proto_version(endpoint->tls, TLS1_3_VERSION);
        SSL_CTX_set_ciphersuites(endpoint->tls, "TLS_AES_128_GCM_SHA256");
        SSL_CTX_set_psk_server_callback(endpoint->tls, give_key);
        SSL_CTX_set_psk_client_callback(endpoint->tls, offer_key);
        SSL_CTX_set_num_tickets(endpoint->tls, 0);
        /* No certificate is trusted, so a listener that offers one instead of the key fails. Our
         * own has none to offer, and would refuse every key if it verified. */
        if (role == BUFFEREVENT_SSL_CONNECTING)
            SSL_CTX_set_verify(endpoint->tls, SSL_VERIFY_PEER, NULL);
    }
    return SSL_new(endpoint->tls);
}

static struct bufferevent *take_stream(struct endpoint *endpoint, struct handshake *handshake)
{
    struct bufferevent *stream = handshake->stream;
    DL_DELETE(endpoint->handshakes, handshake);
    endpoint->handshake_count--;
    free(handshake);
    return stream;
}

static void on_handshake(struct bufferevent *stream, short what, void *context)
{
    int cause = errno;
    struct endpoint *endpoint = ((struct handshake *)context)->owner;
    take_stream(endpoint, context);
    if (what & BEV_EVENT_CONNECTED) {
        endpoint->fn(endpoint->context, link_wrap(stream), NULL);
        return;
    }
    bool rejected = ERR_GET_LIB(bufferevent_get_openssl_error(stream)) == ERR_LIB_SSL;
    bufferevent_free(stream);
    if (endpoint->on_failure)
        endpoint->on_failure(endpoint, what & BEV_EVENT_TIMEOUT ? "no answer"
                                       : rejected               ? OTHER_KEY
                                                                : strerror(cause));
}

static int shake_hands(struct endpoint *endpoint, int fd, enum bufferevent_ssl_state role)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    SSL *session = new_session(endpoint, role);
    struct bufferevent *stream =
        session ? bufferevent_openssl_socket_new(loop_base(), fd, session, role,
                                                 BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS)
                : NULL;
    if (!stream) {
        close(fd);
        errno = ENOMEM;
        return -1;
    }
    struct handshake *handshake = xmalloc(sizeof *handshake);
    *handshake = (struct handshake){.owner = endpoint, .stream = stream};
    DL_APPEND(endpoint->handshakes, handshake);
    endpoint->handshake_count++;
    struct timeval limit = clock_timeval(HANDSHAKE_TIMEOUT_S);
    bufferevent_set_timeouts(stream, &limit, &limit);
    bufferevent_setcb(stream, NULL, NULL, on_handshake, handshake);
    return 0;
}

static void clear_endpoint(struct endpoint *endpoint)
{
    while (endpoint->handshakes)
        bufferevent_free(take_stream(endpoint, endpoint->handshakes));
    SSL_CTX_free(endpoint->tls);
}

struct listener {
    struct endpoint endpoint;
    int socket;
    struct watch *readable, *pause;
};

static void resume_accepting(void *context)
{
    struct listener *listener = context;
    watch_start(listener->readable);
}

static void on_connection(void *context)
{
    struct listener *listener = context;
    bool crowded = listener->endpoint.handshake_count >= HANDSHAKES_MAX;
    int fd = crowded ? -1 : accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        shake_hands(&listener->endpoint, fd, BUFFEREVENT_SSL_ACCEPTING);
    } else if (crowded || errno != EAGAIN) {
        watch_stop(listener->readable);
        watch_after(listener->pause, ACCEPT_PAUSE_S);
    }
}

struct listener *listener_create(int socket, const unsigned char key[LINK_KEY_BYTES],
                                 link_ready_fn *fn, void *context)
{
    listen(socket, SOMAXCONN);
    struct listener *listener = xmalloc(sizeof *listener);
    *listener = (struct listener){.endpoint = {.fn = fn, .context = context},
                                  .socket = socket,
                                  .readable = watch_readable(socket, on_connection, listener),
                                  .pause = watch_timer(resume_accepting, listener)};
    memcpy(listener->endpoint.key, key, LINK_KEY_BYTES);
    return listener;
}

void listener_destroy(struct listener *listener)
{
    if (!listener)
        return;
    clear_endpoint(&listener->endpoint);
    watch_destroy(listener->readable);
    watch_destroy(listener->pause);
    close(listener->socket);
    free(listener);
}

struct dialer {
    struct endpoint endpoint;
    json_t *addresses;
    size_t tried;
    int port;
    struct watch *stagger;
    char *fault;
    bool refused;
};

static void note_fault(struct endpoint *endpoint, const char *fault)
{
    struct dialer *dialer = (struct dialer *)endpoint;
    free(dialer->fault);
    dialer->fault = xstrdup(fault);
    dialer->refused |= fault == OTHER_KEY || strcmp(fault, strerror(ECONNREFUSED)) == 0;
    watch_after(dialer->stagger, 0);
}

static int dial(struct dialer *dialer, const char *text)
{
    struct sockaddr_storage address;
    socklen_t size = address_parse(text, dialer->port, &address);
    int fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && (connect(fd, (struct sockaddr *)&address, size) == 0 || errno == EINPROGRESS))
        return shake_hands(&dialer->endpoint, fd, BUFFEREVENT_SSL_CONNECTING);
    release_descriptor(&fd);
    return -1;
}

static void dial_next(void *context)
{
    struct dialer *dialer = context;
    const char *address = json_string_value(json_array_get(dialer->addresses, dialer->tried));
    if (address) {
        dialer->tried++;
        watch_after(dialer->stagger, DIAL_STAGGER_S);
        if (dial(dialer, address) < 0)
            note_fault(&dialer->endpoint, strerror(errno));
    } else if (!dialer->endpoint.handshakes) {
        dialer->endpoint.fn(dialer->endpoint.context, NULL, dialer->fault);
    }
}

struct dialer *dialer_create(const json_t *addresses, int port,
                             const unsigned char key[LINK_KEY_BYTES], link_ready_fn *fn,
                             void *context)
{
    struct dialer *dialer = xmalloc(sizeof *dialer);
    *dialer = (struct dialer){.endpoint = {.fn = fn, .context = context, .on_failure = note_fault},
                              .addresses = json_deep_copy(addresses),
                              .port = port,
                              .stagger = watch_timer(dial_next, dialer)};
    memcpy(dialer->endpoint.key, key, LINK_KEY_BYTES);
    note_fault(&dialer->endpoint, "it has no address but ones that are ours too");
    return dialer;
}

bool dialer_was_refused(const struct dialer *dialer)
{
    return dialer->refused;
}

void dialer_destroy(struct dialer *dialer)
{
    if (!dialer)
        return;
    clear_endpoint(&dialer->endpoint);
    watch_destroy(dialer->stagger);
    json_decref(dialer->addresses);
    free(dialer->fault);
    free(dialer);
}
