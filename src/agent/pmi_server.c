/* A request is a line of NAME=VALUE words, and so is its answer. Clients can only dial TCP, where
 * any user of the node can reach us, so each rank's id is also its password. */
#include "agent/pmi_server.h"

#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LINE_BYTES_MAX = 4096, SPARE_CLIENTS = 16, WRONG_IDS_MAX = 64 };

struct client {
    int fd;   /* -1 if the place is free */
    int rank; /* -1 until it has given its id */
    bool waiting;
    size_t held;
    char line[LINE_BYTES_MAX];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    struct pmi_job job;
    int listener;
    struct client *clients;
    size_t capacity;
    json_t *ranks; /* by id */
    int wrong_ids;
    json_t *values;
    char *news; /* "KEY VALUE\n" for each put since the last barrier */
    int waiting;
} server;

static void PRINTF_LIKE(2, 3) answer(const struct client *client, const char *format, ...)
{
    char line[2 * LINE_BYTES_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    file_write_all(client->fd, line, strlen(line));
}

static void drop(struct client *client)
{
    release_descriptor(&client->fd);
    *client = (struct client){.fd = -1, .rank = -1};
}

static void greet(struct client *client, const json_t *request)
{
    const json_t *rank = json_object_get(server.ranks, json_text_at(request, "pmiid"));
    if (!rank || server.wrong_ids >= WRONG_IDS_MAX) {
        server.wrong_ids += json_at(request, "pmiid") && server.wrong_ids < WRONG_IDS_MAX;
        drop(client);
        return;
    }
    client->rank = (int)json_integer_value(rank);
    answer(client, "cmd=initack\ncmd=set size=%d\ncmd=set rank=%d\ncmd=set debug=0\n",
           server.job.size, client->rank);
}

static void enter_barrier(struct client *client)
{
    client->waiting = true;
    if (++server.waiting < server.job.local_size)
        return;
    server.waiting = 0;
    AUTO_FREE char *news = server.news;
    server.news = NULL;
    server.job.fence(news, news ? strlen(news) : 0);
}

void pmi_server_fenced(const char *bytes, size_t size)
{
    AUTO_FREE char *text = xformat("%.*s", (int)size, bytes);
    pthread_mutex_lock(&lock);
    for (char *rest = text, *value; (value = strtok_r(rest, "\n", &rest));) {
        const char *key = strsep(&value, " ");
        json_object_set_new_nocheck(server.values, key, json_string_nocheck(value ? value : ""));
    }
    for (struct client *client = server.clients; client < server.clients + server.capacity;
         client++) {
        if (client->waiting)
            answer(client, "cmd=barrier_out rc=0\n");
        client->waiting = false;
    }
    pthread_mutex_unlock(&lock);
}

static void serve(struct client *client, const json_t *request)
{
    const char *command = json_text_at(request, "cmd");
    const char *key = json_text_at(request, "key");
    const char *known = json_string_value(json_object_get(server.values, key));
    if (strcmp(command, "init") == 0) {
        answer(client, "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n");
    } else if (strcmp(command, "get_maxes") == 0) {
        answer(client, "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024\n");
    } else if (strcmp(command, "get_appnum") == 0) {
        answer(client, "cmd=appnum rc=0 appnum=0\n");
    } else if (strcmp(command, "get_my_kvsname") == 0) {
        answer(client, "cmd=my_kvsname rc=0 kvsname=%s\n", server.job.name);
    } else if (strcmp(command, "get_universe_size") == 0) {
        answer(client, "cmd=universe_size rc=0 size=%d\n", server.job.size);
    } else if (strcmp(command, "put") == 0) {
        json_object_set_nocheck(server.values, key, json_at(request, "value"));
        xappend(&server.news, "%s %s\n", key, json_text_at(request, "value"));
        answer(client, "cmd=put_result rc=0\n");
    } else if (strcmp(command, "get") == 0 && known) {
        answer(client, "cmd=get_result rc=0 value=%s\n", known);
    } else if (strcmp(command, "get") == 0) {
        answer(client, "cmd=get_result rc=-1 msg=key_not_found\n");
    } else if (strcmp(command, "barrier_in") == 0) {
        enter_barrier(client);
    } else if (strcmp(command, "finalize") == 0) {
        answer(client, "cmd=finalize_ack rc=0\n");
    } else if (strcmp(command, "abort") == 0) {
        server.job.abort(client->rank, (int)strtol(json_text_at(request, "exitcode"), NULL, 10));
    } else {
        /* Spawning and publishing: the call fails rather than hangs. */
        drop(client);
    }
}

static json_t *parse(char *line)
{
    json_t *request = json_object();
    for (char *value; (value = strtok_r(line, " ", &line));) {
        const char *name = strsep(&value, "=");
        json_object_set_new_nocheck(request, name, json_string_nocheck(value ? value : ""));
    }
    return request;
}

static void read_requests(struct client *client)
{
    ssize_t got = read(client->fd, client->line + client->held, sizeof client->line - client->held);
    if (got <= 0) {
        drop(client);
        return;
    }
    client->held += (size_t)got;
    for (char *end; (end = memchr(client->line, '\n', client->held));) {
        *end = '\0';
        json_auto_t *request = parse(client->line);
        client->held -= (size_t)(end + 1 - client->line);
        memmove(client->line, end + 1, client->held);
        if (client->rank < 0)
            greet(client, request);
        else
            serve(client, request);
    }
}

/* With no place free, one who has given no id makes way. */
static void admit(void)
{
    int fd = accept4(server.listener, NULL, NULL, SOCK_CLOEXEC);
    struct client *place = NULL;
    for (size_t i = 0; i < server.capacity && (!place || place->fd >= 0); i++)
        if (server.clients[i].rank < 0)
            place = &server.clients[i];
    if (!place || fd < 0) {
        release_descriptor(&fd);
        return;
    }
    drop(place);
    place->fd = fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static void *run(void *unused)
{
    size_t count = server.capacity;
    AUTO_FREE struct pollfd *polls = xcalloc(count + 1, sizeof *polls);
    for (;;) {
        for (size_t i = 0; i <= count; i++)
            polls[i] =
                (struct pollfd){i < count ? server.clients[i].fd : server.listener, POLLIN, 0};
        if (TEMP_FAILURE_RETRY(poll(polls, count + 1, -1)) < 0)
            return unused;
        pthread_mutex_lock(&lock);
        for (size_t i = 0; i < count; i++)
            if (polls[i].revents)
                read_requests(&server.clients[i]);
        if (polls[count].revents)
            admit();
        pthread_mutex_unlock(&lock);
    }
}

/* Such as "(vector,(0,3,2),(3,1,1))": from node 0, three nodes of two ranks, and so on. */
static json_t *describe_mapping(const json_t *runs)
{
    AUTO_FREE char *text = xstrdup("(vector");
    long long node = 0;
    JSON_EACH(run, runs) {
        long long nodes = json_integer_value(json_array_get(run, 1));
        xappend(&text, ",(%lld,%lld,%lld)", node, nodes,
                json_integer_value(json_array_get(run, 0)));
        node += nodes;
    }
    return json_pack("s+", text, ")");
}

static int listen_on_loopback(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    server.listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (server.listener < 0 || bind(server.listener, (struct sockaddr *)&address, length) < 0 ||
        listen(server.listener, SOMAXCONN) < 0 ||
        getsockname(server.listener, (struct sockaddr *)&address, &length) < 0)
        return -1;
    return ntohs(address.sin_port);
}

int pmi_server_start(const struct pmi_job *job, json_t *envs)
{
    int port = listen_on_loopback();
    if (port < 0)
        return -1;
    server.job = *job;
    server.job.name = xstrdup(job->name);
    server.values = json_pack("{so}", "PMI_process_mapping", describe_mapping(job->node_sizes));
    server.capacity = (size_t)job->local_size + SPARE_CLIENTS;
    server.clients = xcalloc(server.capacity, sizeof *server.clients);
    for (size_t i = 0; i < server.capacity; i++)
        server.clients[i].fd = server.clients[i].rank = -1;

    server.ranks = json_object();
    for (size_t given; (given = json_object_size(server.ranks)) < json_array_size(envs);) {
        uint32_t secret;
        if (getentropy(&secret, sizeof secret) < 0)
            return -1;
        AUTO_FREE char *id = xformat("%u", secret >> 1);
        if (!json_object_get(server.ranks, id))
            json_object_set_new(server.ranks, id, json_integer(job->first_rank + (int)given));
        json_object_update_new(
            json_array_get(envs, given),
            json_pack("{ss so}", "PMI_ID", id, "PMI_PORT", json_sprintf("127.0.0.1:%d", port)));
    }
    pthread_t thread;
    return pthread_create(&thread, NULL, run, NULL) == 0 ? 0 : -1;
}
