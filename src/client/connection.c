/* The context, and its connection to the agent. */
#include "client/client.h"

#include "util/alloc.h"
#include "util/json.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct error *client_error(void)
{
    static _Thread_local struct error last;
    return &last;
}

const char *dettrain_error(void)
{
    return client_error()->text;
}

int dettrain_set_error(const char *format, ...)
{
    struct error fresh;
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.text, sizeof fresh.text, format, args);
    va_end(args);
    *client_error() = fresh;
    return -1;
}

int client_send(struct dettrain *run, json_t *head, const void *body, size_t size, int fd)
{
    json_auto_t *owned = head;
    if (run->socket < 0)
        return 0;
    pthread_mutex_lock(&run->sending);
    int result =
        frame_send(run->socket, &(struct frame){owned, (void *)body, size, fd}, client_error());
    pthread_mutex_unlock(&run->sending);
    return result;
}

static int note_message(struct dettrain *run, const json_t *head)
{
    if (json_text_is(head, "type", "refused"))
        return error_set(client_error(), "%s", json_text_at(head, "reason"));
    if (json_text_is(head, "type", "release"))
        buffers_release(run, json_int64_at(head, "buffer"));
    if (json_text_is(head, "type", "stop_at"))
        run->stop_at_check = json_int64_at(head, "check");
    return 0;
}

int client_await(struct dettrain *run, const char *type, double timeout_s, struct frame *reply)
{
    for (;;) {
        struct frame frame;
        int result = frame_receive(run->socket, &frame, timeout_s, client_error());
        if (result <= 0)
            return result;
        result = note_message(run, frame.head) < 0 ? -1 : json_text_is(frame.head, "type", type);
        if (result == 1 && reply)
            *reply = frame;
        else
            frame_clear(&frame);
        if (result != 0)
            return result;
    }
}

int client_ask(struct dettrain *run, json_t *head, const char *type, struct frame *reply)
{
    if (client_send(run, head, NULL, 0, -1) < 0)
        return -1;
    return client_await(run, type, -1, reply) == 1 ? 0 : -1;
}

void client_unmap(struct mapping *mapping)
{
    if (mapping->bytes)
        munmap(mapping->bytes, mapping->size);
    *mapping = (struct mapping){0};
}

int client_map(int fd, int protection, int flags, struct mapping *mapping)
{
    struct stat status;
    void *bytes = fstat(fd, &status) < 0
                      ? MAP_FAILED
                      : mmap(NULL, (size_t)status.st_size, protection, flags, fd, 0);
    if (bytes == MAP_FAILED)
        return error_sys(client_error(), "cannot map memory");
    *mapping = (struct mapping){bytes, (size_t)status.st_size};
    return 0;
}

static int join_agent(struct dettrain *run, const char *socket_name)
{
    struct sockaddr_un address;
    socklen_t length = worker_socket_address(socket_name, &address);
    run->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (run->socket < 0 ||
        TEMP_FAILURE_RETRY(connect(run->socket, (struct sockaddr *)&address, length)) < 0)
        return error_sys(client_error(), "cannot reach the agent");
    if (!worker_peer_is_us(run->socket))
        return error_set(client_error(), "the agent's socket belongs to another user");

    json_t *hello = json_pack("{ss si ss?}", "type", "hello", "protocol", WORKER_PROTOCOL, "worker",
                              getenv(WORKER_ID_VARIABLE));
    struct frame reply;
    if (client_ask(run, hello, "welcome", &reply) < 0)
        return -1;
    run->welcome = json_incref(reply.head);
    struct mapping page = {0};
    int result = client_map(reply.fd, PROT_READ | PROT_WRITE, MAP_SHARED, &page);
    run->page = page.bytes;
    frame_clear(&reply);
    return result;
}

static int stand_alone(struct dettrain *run)
{
    const char *size = getenv("WORLD_SIZE");
    /* Each would take itself for the only one, and train on all the data. */
    if (size && strtol(size, NULL, 10) > 1)
        return error_set(
            client_error(),
            "WORLD_SIZE is %s, but dettrain did not start this worker; use dettrain launch", size);
    run->welcome = json_pack("{si si si si si si ss s{} s{s{}}}", "size", 1, "local_size", 1,
                             "cross_size", 1, "device", -1, "trial", 1, "attempt", 1, "trial_dir",
                             ".", "hparams", "config", "data");
    return run->welcome ? 0 : error_set(client_error(), "out of memory");
}

struct dettrain *dettrain_init(void)
{
    struct dettrain *run = malloc(sizeof *run);
    if (!run) {
        error_set(client_error(), "out of memory");
        return NULL;
    }
    *run = (struct dettrain){.socket = -1,
                             .sending = PTHREAD_MUTEX_INITIALIZER,
                             .process = getpid(),
                             .stop_at_check = -1};
    const char *socket_name = getenv(WORKER_SOCKET_VARIABLE);
    if ((socket_name ? join_agent(run, socket_name) : stand_alone(run)) < 0) {
        dettrain_close(run);
        return NULL;
    }
    const json_t *welcome = run->welcome;
    run->info = (struct dettrain_info){
        .rank = json_int_at(welcome, "rank"),
        .size = json_int_at(welcome, "size"),
        .local_rank = json_int_at(welcome, "local_rank"),
        .local_size = json_int_at(welcome, "local_size"),
        .cross_rank = json_int_at(welcome, "cross_rank"),
        .cross_size = json_int_at(welcome, "cross_size"),
        .device = json_int_at(welcome, "device"),
        .trial_id = json_int_at(welcome, "trial"),
        .attempt = json_int_at(welcome, "attempt"),
        .seed = (uint32_t)json_int64_at(welcome, "seed"),
        .test = json_true_at(welcome, "test"),
        .trial_dir = json_text_at(welcome, "trial_dir"),
        .managed = run->socket >= 0,
    };
    return run;
}

void dettrain_close(struct dettrain *run)
{
    if (!run)
        return;
    /* A forked child has neither the buffers nor the GPU. */
    if (run->process == getpid()) {
        gpu_finish(run);
        buffers_clear(run);
        gpu_destroy(run->gpu);
        directory_clear(run);
    }
    restore_clear(run);
    json_decref(run->origin);
    free(run->shares.copiers);
    free(run->report.bytes);
    if (run->page)
        munmap(run->page, sizeof *run->page);
    release_descriptor(&run->socket);
    json_decref(run->welcome);
    free(run);
}

const struct dettrain_info *dettrain_info(const struct dettrain *run)
{
    return &run->info;
}
