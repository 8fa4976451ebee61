/* Workers' connections from libdettrain: see format/worker.h. */
#include "agent/group.h"
#include "agent/reports.h"
#include "agent/shelf.h"
#include "loop/channel.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"

#include <utlist.h>

struct session {
    struct agent *agent;
    struct channel *channel;
    struct worker *worker; /* NULL before its hello */
    struct reports *reports;
    struct session *prev, *next;
};

struct sessions {
    int socket;
    struct watch *readable;
    struct session *all;
};

static void destroy(struct session *session)
{
    reports_close(session->reports);
    if (session->worker)
        session->worker->session = NULL;
    DL_DELETE(session->agent->sessions->all, session);
    channel_destroy(session->channel);
    free(session);
}

void session_send(struct worker *worker, json_t *head, const void *body, size_t size)
{
    if (worker->session)
        channel_send(worker->session->channel, head, body, size, -1);
    else
        json_decref(head);
}

void session_end(struct worker *worker)
{
    if (worker->session)
        channel_drain(worker->session->channel);
    if (worker->session)
        destroy(worker->session);
}

static void refuse(struct session *session, const char *reason)
{
    channel_send(session->channel, json_pack("{ss ss}", "type", "refused", "reason", reason), NULL,
                 0, -1);
    destroy(session);
}

static struct worker *find_worker(const struct agent *agent, const char *id)
{
    long numbers[3];
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        char *end;
        numbers[i] = strtol(id, &end, 10);
        id = end + (*end == '.');
    }
    struct group *group = group_find(agent, (int)numbers[0], (int)numbers[1]);
    for (int i = 0; group && i < group->worker_count; i++)
        if (group->workers[i].rank == numbers[2] && group->workers[i].keeper)
            return &group->workers[i];
    return NULL;
}

static json_t *welcome_for(const struct worker *worker)
{
    const struct group *group = worker->group;
    const struct agent *agent = group->agent;
    AUTO_FREE char *trial_dir = rundir_trial_path(agent->dir, group->trial);
    json_t *config = experiment_public_config(agent->experiment);
    json_object_update_recursive(config, json_at(group->start, "overrides"));
    return json_pack("{ss si si si si si si si si si sO sb ss sO so so}", "type", "welcome", "rank",
                     worker->rank, "size", group->size, "local_rank", worker->local_rank,
                     "local_size", (int)json_array_size(group->local_slots), "cross_rank",
                     worker->cross_rank, "cross_size", worker->cross_size, "device", worker->device,
                     "trial", group->trial, "attempt", group->attempt, "seed",
                     json_at(group->start, "seed"), "test", agent->options->test, "trial_dir",
                     trial_dir, "hparams", json_at(group->start, "hparams"), "config", config,
                     "iterations", origin_iterations(worker));
}

static void on_hello(struct session *session, const json_t *hello)
{
    struct worker *worker = find_worker(session->agent, json_text_at(hello, "worker"));
    /* A script may run several programs, one after the other. */
    if (worker && worker->session)
        channel_drain(worker->session->channel);
    if (json_int_at(hello, "protocol") != WORKER_PROTOCOL) {
        refuse(session, "this libdettrain does not match the agent, which is " PACKAGE_STRING);
    } else if (!worker) {
        refuse(session, "the agent does not know this worker; its attempt may be over");
    } else if (worker->session) {
        refuse(session, "another process of this worker is already connected to the agent");
    } else {
        session->worker = worker;
        worker->session = session;
        session->reports = worker->rank == 0 ? reports_open(worker) : NULL;
        channel_send(session->channel, welcome_for(worker), NULL, 0, worker->page_fd);
        if (worker->group->stop_at >= 0)
            session_send(worker,
                         json_pack("{ss sI}", "type", "stop_at", "check",
                                   (json_int_t)worker->group->stop_at),
                         NULL, 0);
        group_tell(worker->group, "library_used", NULL);
    }
}

static void on_restore(struct worker *worker, struct frame *frame)
{
    (void)frame;
    session_send(worker, origin_describe(worker->group), NULL, 0);
}

static void on_part(struct worker *worker, struct frame *frame)
{
    const struct held_part *part = origin_part(worker->group, json_int_at(frame->head, "rank"));
    json_t *head =
        json_pack("{ss sO*}", "type", "part", "bytes", part ? json_at(part->save, "bytes") : NULL);
    channel_send(worker->session->channel, head, NULL, 0, part ? part->fd : -1);
}

static void on_save(struct worker *worker, struct frame *frame)
{
    reports_collect(worker->session->reports);
    shelf_add(worker, frame);
}

/* The worker's place in its next collective of that scope. */
static json_t *next_exchange(struct worker *worker, bool local)
{
    const struct group *group = worker->group;
    int scope = local ? json_int_at(group->start, "node_index") : -1;
    return json_pack("{so si si}", "tag",
                     json_sprintf("workers %d %lld", scope, (long long)worker->exchanges[local]++),
                     "index", local ? worker->local_rank : worker->rank, "count",
                     local ? (int)json_array_size(group->local_slots) : group->size);
}

static void on_exchange(struct worker *worker, struct frame *frame)
{
    json_auto_t *place = next_exchange(worker, json_true_at(frame->head, "local"));
    group_exchange(worker->group, json_text_at(place, "tag"), json_int_at(place, "index"),
                   json_int_at(place, "count"), json_true_at(frame->head, "to_root"), frame->body,
                   frame->body_size);
}

void session_leave_collectives(struct worker *worker)
{
    for (int local = 0; local <= 1 && worker->group->size > 1; local++) {
        json_t *place = next_exchange(worker, local);
        json_object_set_new(place, "absent", json_integer(worker->rank));
        group_tell(worker->group, "exchange", place);
    }
}

static void on_flush(struct worker *worker, struct frame *frame)
{
    reports_add(worker->session->reports, frame->body, frame->body_size);
    session_send(worker, json_pack("{ss}", "type", "flushed"), NULL, 0);
}

static void on_validated(struct worker *worker, struct frame *frame)
{
    reports_collect(worker->session->reports);
    group_tell_validation(worker->group, frame->head, json_at(frame->head, "metric"));
}

static void on_total(struct worker *worker, struct frame *frame)
{
    group_note_progress(
        worker->group, json_pack("{sI}", "total", (json_int_t)json_int64_at(frame->head, "steps")));
}

static void on_stop_request(struct worker *worker, struct frame *frame)
{
    (void)frame;
    AUTO_FREE char *reason = xformat("a signal to rank %d on %s", worker->rank,
                                     json_text_at(worker->group->agent->record, "host"));
    group_tell(worker->group, "stop", json_pack("{ss}", "reason", reason));
}

static void on_give_up(struct worker *worker, struct frame *frame)
{
    worker_report_failure(worker, json_text_at(frame->head, "reason"),
                          json_text_at(frame->head, "verdict"), false);
}

static const struct {
    const char *type;
    void (*handle)(struct worker *worker, struct frame *frame);
} MESSAGES[] = {
    {"flush", on_flush},     {"validated", on_validated}, {"save", on_save},
    {"draft", shelf_draft},  {"part", on_part},           {"exchange", on_exchange},
    {"restore", on_restore}, {"total", on_total},         {"stop_request", on_stop_request},
    {"give_up", on_give_up},
};

static void on_frame(void *context, struct frame *frame)
{
    struct session *session = context;
    if (!frame) {
        destroy(session);
        return;
    }
    if (!session->worker) {
        on_hello(session, frame->head);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(MESSAGES); i++) {
        if (json_text_is(frame->head, "type", MESSAGES[i].type)) {
            MESSAGES[i].handle(session->worker, frame);
            return;
        }
    }
    refuse(session, "the agent does not know this message");
}

static void on_connection(void *context)
{
    struct agent *agent = context;
    int fd = accept4(agent->sessions->socket, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 || !worker_peer_is_us(fd)) {
        release_descriptor(&fd);
        return;
    }
    struct session *session = xmalloc(sizeof *session);
    *session = (struct session){.agent = agent, .channel = channel_create(fd, on_frame, session)};
    DL_APPEND(agent->sessions->all, session);
}

int sessions_open(struct agent *agent, struct error *err)
{
    struct sockaddr_un address;
    socklen_t length = worker_socket_address(agent->name, &address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) < 0 || listen(fd, SOMAXCONN) < 0) {
        release_descriptor(&fd);
        return error_sys(err, "cannot listen for workers");
    }
    agent->sessions = xmalloc(sizeof *agent->sessions);
    *agent->sessions = (struct sessions){fd, watch_readable(fd, on_connection, agent), NULL};
    return 0;
}

void sessions_close(struct agent *agent)
{
    if (!agent->sessions)
        return;
    while (agent->sessions->all)
        destroy(agent->sessions->all);
    watch_destroy(agent->sessions->readable);
    close(agent->sessions->socket);
    free(agent->sessions);
}
