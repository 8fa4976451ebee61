#include "agent/warm.h"

#include "cluster/address.h"
#include "util/alloc.h"
#include "util/json.h"

/* The socket stays bound, so that nobody else is given the port, yet lets rank 0 listen on it. */
static int choose_master(struct group *group, struct error *err)
{
    int port;
    if ((group->port_fd = address_bind_any(&port, err)) < 0)
        return -1;
    setsockopt(group->port_fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    group->master = json_pack("{ss si}", "address",
                              group->node_count > 1 ? json_text_at(group->agent->welcome, "address")
                                                    : "127.0.0.1",
                              "port", port);
    return 0;
}

void warm_prepare(struct group *group)
{
    struct error err;
    if (group->workers[0].rank == 0 && choose_master(group, &err) < 0)
        group_fail(group, err.text);
    else
        group_prepared(group);
}

struct keeper *warm_start(struct worker *worker, const struct keeper_spec *spec, struct error *err)
{
    (void)worker;
    return keeper_start(spec, err);
}

void warm_release(struct group *group)
{
    release_descriptor(&group->port_fd);
}

void warm_stop(struct agent *agent)
{
    (void)agent;
}

bool warm_is_gone(const struct agent *agent)
{
    return !agent->warm;
}

void warm_destroy(struct agent *agent)
{
    (void)agent;
}
