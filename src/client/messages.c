/* Collectives of small messages. Each is one exchange through the agents. */
#include "client/client.h"

#include "util/json.h"

#include <string.h>

enum pattern { BROADCAST, GATHER, ALLGATHER };

static int unpack(const struct frame *reply, int senders, size_t size, char *into)
{
    size_t offset = 0;
    for (int rank = 0; rank < senders; rank++) {
        size_t got = 0;
        const void *item = frame_next_item(reply->body, reply->body_size, &offset, &got);
        if (!item || got != size)
            return dettrain_set_error("ranks disagree in a collective: rank %d of its scope sent "
                                      "%zu bytes where this one expects %zu",
                                      rank, got, size);
        if (size)
            memcpy(into + (size_t)rank * size, item, size);
    }
    return 0;
}

static int exchange(struct dettrain *run, enum dettrain_scope scope, enum pattern pattern,
                    const void *mine, size_t size, void *into)
{
    bool local = scope == DETTRAIN_LOCAL;
    bool root = (local ? run->info.local_rank : run->info.rank) == 0;
    int ranks = local ? run->info.local_size : run->info.size;
    int senders = pattern == BROADCAST ? 1 : ranks;
    if (size > DETTRAIN_MESSAGE_MAX / (size_t)senders)
        return dettrain_set_error("a collective carries at most %d MiB; use NCCL or MPI",
                                  DETTRAIN_MESSAGE_MAX >> 20);
    if (ranks == 1) {
        if (size)
            memmove(into, mine, size);
        return 0;
    }

    json_t *head =
        json_pack("{ss sb sb}", "type", "exchange", "local", local, "to_root", pattern == GATHER);
    if (client_send(run, head, mine, pattern == BROADCAST && !root ? 0 : size, -1) < 0)
        return -1;
    double timeout_s = json_double_at(run->welcome, "config.timeouts.collective");
    struct frame reply;
    int result = client_await(run, "exchanged", timeout_s, &reply);
    if (result == 0) {
        /* A late answer would be taken for the next collective's, so the attempt cannot go on. */
        dettrain_set_error("a collective outlasted timeouts.collective (%g s)", timeout_s);
        dettrain_give_up(run, DETTRAIN_FAILED, dettrain_error());
    }
    if (result != 1)
        return -1;
    result = pattern == GATHER && !root ? 0 : unpack(&reply, senders, size, into);
    frame_clear(&reply);
    return result;
}

int dettrain_barrier(struct dettrain *run, enum dettrain_scope scope)
{
    char nothing = 0;
    return exchange(run, scope, ALLGATHER, &nothing, 0, &nothing);
}

int dettrain_broadcast(struct dettrain *run, enum dettrain_scope scope, void *data, size_t size)
{
    return exchange(run, scope, BROADCAST, data, size, data);
}

int dettrain_gather(struct dettrain *run, enum dettrain_scope scope, const void *mine, size_t size,
                    void *all)
{
    return exchange(run, scope, GATHER, mine, size, all);
}

int dettrain_allgather(struct dettrain *run, enum dettrain_scope scope, const void *mine,
                       size_t size, void *all)
{
    return exchange(run, scope, ALLGATHER, mine, size, all);
}
