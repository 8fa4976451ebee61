#include "suite.h"

#include "cluster/address.h"
#include "cluster/link.h"
#include "loop/loop.h"
#include "util/json.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

static const unsigned char KEY[LINK_KEY_BYTES] = "the run's key";
static const unsigned char OTHER_KEY[LINK_KEY_BYTES] = "another run's key";

static struct {
    struct dialer *dialer;
    struct link *accepted, *dialled;
    char fault[100];
    size_t received;
} seen;

static void on_frame(void *link, const struct frame *frame)
{
    if (frame && json_text_is(frame->head, "type", "ping"))
        return;
    if (frame)
        seen.received = frame->body_size;
    else
        snprintf(seen.fault, sizeof seen.fault, "%s", link_fault(link));
    loop_quit();
}

static void on_accepted(void *context, struct link *link, const char *fault)
{
    (void)context, (void)fault;
    seen.accepted = link;
    link_deliver_to(link, on_frame, link);
}

static void on_dialled(void *context, struct link *link, const char *fault)
{
    (void)context;
    seen.dialled = link;
    snprintf(seen.fault, sizeof seen.fault, "%s", fault ? fault : "");
    dialer_destroy(seen.dialer);
    if (link)
        link_deliver_to(link, on_frame, link);
    loop_quit();
}

static struct listener *connect_with(const unsigned char *key)
{
    signal(SIGPIPE, SIG_IGN);
    int port;
    int socket = address_bind_any(&port, NULL);
    struct listener *listener = listener_create(socket, KEY, on_accepted, NULL);
    json_auto_t *addresses = json_pack("[ss]", "no address", "127.0.0.1");
    seen.dialer = dialer_create(addresses, port, key, on_dialled, NULL);
    loop_run();
    return listener;
}

static void close_all(struct listener *listener)
{
    link_destroy(seen.accepted);
    link_destroy(seen.dialled);
    listener_destroy(listener);
}

START_TEST(the_key_opens_a_link_that_carries_large_frames)
{
    static const char body[5 << 20];
    struct listener *listener = connect_with(KEY);
    ck_assert_ptr_nonnull(seen.dialled);
    link_send(seen.dialled, json_pack("{ss}", "type", "x"), body, sizeof body);
    loop_run();
    ck_assert_uint_eq(seen.received, sizeof body);
    close_all(listener);
}
END_TEST

START_TEST(another_key_opens_nothing)
{
    struct listener *listener = connect_with(OTHER_KEY);
    ck_assert_ptr_null(seen.dialled);
    ck_assert_ptr_null(seen.accepted);
    ck_assert_str_eq(seen.fault, "it has another key");
    close_all(listener);
}
END_TEST

START_TEST(a_silent_peer_is_lost)
{
    struct listener *listener = connect_with(KEY);
    link_keep_alive(seen.dialled, 0.02);
    loop_run();
    ck_assert_ptr_nonnull(strstr(seen.fault, "silent"));
    close_all(listener);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_key_opens_a_link_that_carries_large_frames);
    tcase_add_test(tests, another_key_opens_nothing);
    tcase_add_test(tests, a_silent_peer_is_lost);
}
