/* A group's PMIx server: see pmix_main.c. The attempt's first agent on each node hosts it for all
 * the node's ranks, so that they share memory. One is always started ahead of need. */
#include "agent/group.h"
#include "loop/channel.h"
#include "loop/child.h"
#include "util/alloc.h"
#include "util/json.h"

#include <signal.h>
#include <string.h>

/* The next server waits until the workers have had the CPUs for their start. */
static const double SPARE_DELAY_S = 0.25;
static const char ENVS_TAG[] = "mpi envs";

struct mpi_server {
    struct agent *agent;
    struct group *group; /* NULL while spare, and after release */
    struct keeper *keeper;
    struct channel *channel;
};

struct mpi_servers {
    struct mpi_server *spare;
    struct watch *timer;
    int alive, started;
};

/* This agent's place among the attempt's agents on the node, and how many those are. */
static int place_on_node(const struct group *group, int *count)
{
    int place = 0;
    int previous = -1;
    *count = 0;
    JSON_EACH(slot, group->local_slots) {
        int agent = json_int_at(slot, "agent");
        *count += agent != previous;
        previous = agent;
        if (agent == group->agent->id)
            place = *count - 1;
    }
    return place;
}

static void share_envs(struct group *group, json_t *envs)
{
    int count;
    int place = place_on_node(group, &count);
    if (count == 1) {
        group->mpi_envs = json_incref(envs);
        group_prepared(group);
        return;
    }
    AUTO_FREE char *tag = xformat("%s %d", ENVS_TAG, json_int_at(group->start, "node_index"));
    AUTO_FREE char *text = envs ? json_to_text(envs, 0) : NULL;
    group_exchange(group, tag, place, count, false, text, text ? strlen(text) : 0);
}

static void report_abort(struct group *group, const json_t *head)
{
    AUTO_FREE char *reason = xformat("called MPI_Abort with code %d", json_int_at(head, "status"));
    group_tell(group, "worker_failed",
               json_pack("{si ss sb}", "rank", json_int_at(head, "rank"), "reason", reason,
                         "needed", true));
}

static void on_frame(void *context, struct frame *frame)
{
    struct group *group = ((struct mpi_server *)context)->group;
    if (!frame || !group || group->ending)
        return;
    const json_t *head = frame->head;
    if (json_text_is(head, "type", "ready")) {
        share_envs(group, json_at(head, "envs"));
    } else if (json_text_is(head, "type", "fence")) {
        AUTO_FREE char *tag = xformat("mpi fence %d", group->fences++);
        group_exchange(group, tag, json_int_at(group->start, "node_index"), group->node_count,
                       false, frame->body, frame->body_size);
    } else if (json_text_is(head, "type", "abort")) {
        report_abort(group, head);
    } else {
        group_fail(group, json_text_at(head, "reason"));
    }
}

void group_mpi_on_exchanged(struct group *group, const struct frame *frame)
{
    if (strncmp(json_text_at(frame->head, "tag"), ENVS_TAG, strlen(ENVS_TAG)) == 0) {
        size_t size = 0;
        const char *first = frame_next_item(frame->body, frame->body_size, &(size_t){0}, &size);
        group->mpi_envs = json_loadb(first, size, 0, NULL);
        group_prepared(group);
    } else if (group->mpi) {
        channel_send(group->mpi->channel, json_pack("{ss}", "type", "fenced"), frame->body,
                     frame->body_size, -1);
    }
}

static void on_server_exit(void *context, const struct keeper_exit *exit)
{
    struct mpi_server *server = context;
    channel_drain(server->channel);
    /* Workers that do not use MPI can do without it, and the others fail by themselves. */
    if (!server->group || server->group->launched)
        return;
    AUTO_FREE char *how = child_describe_status(exit->wait_status);
    AUTO_FREE char *reason =
        xformat("the PMIx server failed: %s", exit->unstartable ? exit->unstartable : how);
    group_fail(server->group, reason);
}

static void on_server_gone(void *context)
{
    struct mpi_server *server = context;
    struct agent *agent = server->agent;
    if (server->group)
        server->group->mpi = NULL;
    if (agent->mpi_servers->spare == server)
        agent->mpi_servers->spare = NULL;
    agent->mpi_servers->alive--;
    channel_destroy(server->channel);
    free(server);
    agent_on_progress(agent);
}

static json_t *server_environment(const struct agent *agent)
{
    json_t *env = worker_base_environment();
    /* The hash store works with clients of any version, and leaves no shared memory behind. */
    json_object_update_new(env,
                           json_pack("{ss ss sO}", "PMIX_MCA_gds", "hash", "HWLOC_PLUGINS_PATH",
                                     "/dev/null", "PMIX_HOSTNAME", json_at(agent->record, "host")));
    return env;
}

static struct mpi_server *start_server(struct agent *agent, struct error *err)
{
    int ends[2];
    if (child_socket_pair(ends, err) < 0)
        return NULL;
    AUTO_FREE char *scratch = xformat("/dev/shm/%s-%d", agent->name, ++agent->mpi_servers->started);
    AUTO_FREE char *program = child_libexec_path("pmix-server");
    json_auto_t *argv = json_pack("[os]", json_string_nocheck(program), scratch);
    json_auto_t *env = server_environment(agent);
    struct mpi_server *server = xmalloc(sizeof *server);
    struct keeper_spec spec = {.argv = argv,
                               .env = env,
                               .scratch = scratch,
                               .stdio = {-1, -1, -1},
                               .extra_fd = ends[1],
                               .on_exit = on_server_exit,
                               .on_empty = on_server_gone,
                               .context = server};
    *server = (struct mpi_server){.agent = agent, .keeper = keeper_start(&spec, err)};
    close(ends[1]);
    if (!server->keeper) {
        close(ends[0]);
        free(server);
        return NULL;
    }
    server->channel = channel_create(ends[0], on_frame, server);
    agent->mpi_servers->alive++;
    return server;
}

static void start_spare(void *context)
{
    struct agent *agent = context;
    if (!agent->mpi_servers->spare && !agent->finishing)
        agent->mpi_servers->spare = start_server(agent, NULL);
}

static struct mpi_servers *servers_of(struct agent *agent)
{
    if (!agent->mpi_servers) {
        agent->mpi_servers = xcalloc(1, sizeof *agent->mpi_servers);
        agent->mpi_servers->timer = watch_timer(start_spare, agent);
    }
    return agent->mpi_servers;
}

void mpi_servers_prepare(struct agent *agent)
{
    servers_of(agent);
    start_spare(agent);
}

void group_mpi_prepare(struct group *group)
{
    int count;
    if (group->size == 1 || place_on_node(group, &count) > 0) {
        share_envs(group, NULL);
        return;
    }
    struct agent *agent = group->agent;
    struct mpi_servers *servers = servers_of(agent);
    struct error err;
    group->mpi = servers->spare ? servers->spare : start_server(agent, &err);
    servers->spare = NULL;
    if (!group->mpi) {
        group_fail(group, err.text);
        return;
    }
    watch_after(servers->timer, SPARE_DELAY_S);
    group->mpi->group = group;
    AUTO_FREE char *namespace =
        xformat("%s-%d-%d", json_text_at(agent->welcome, "run_id"), group->trial, group->attempt);
    channel_send(group->mpi->channel,
                 json_pack("{ss ss si sO}", "type", "job", "namespace", namespace, "node",
                           json_int_at(group->start, "node_index"), "node_sizes",
                           json_at(group->start, "node_sizes")),
                 NULL, 0, -1);
}

void group_mpi_release(struct group *group)
{
    if (!group->mpi)
        return;
    group->mpi->group = NULL;
    keeper_signal(group->mpi->keeper, SIGKILL);
    group->mpi = NULL;
}

void mpi_servers_stop(struct agent *agent)
{
    if (agent->mpi_servers && agent->mpi_servers->spare)
        keeper_signal(agent->mpi_servers->spare->keeper, SIGKILL);
}

bool mpi_servers_are_gone(const struct agent *agent)
{
    return !agent->mpi_servers || agent->mpi_servers->alive == 0;
}

void mpi_servers_destroy(struct agent *agent)
{
    if (agent->mpi_servers)
        watch_destroy(agent->mpi_servers->timer);
    free(agent->mpi_servers);
}
