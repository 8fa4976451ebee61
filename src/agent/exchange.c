#include "agent/exchange.h"

#include "util/alloc.h"
#include "util/json.h"

#include <string.h>
#include <uthash.h>

enum { PARTS_MAX = 1 << 20 };

struct part {
    void *bytes; /* NULL until it arrives */
    size_t size;
    int agent;
    bool answered; /* by an earlier leader */
};

struct exchange {
    char *key;
    int trial;
    int count, arrived;
    int absent;        /* of those that have arrived */
    json_t *desertion; /* of the first of them, until it is reported */
    struct part *parts;
    UT_hash_handle hh;
};

struct exchanges {
    struct exchange *open;
    exchange_send_fn *send;
    void *context;
};

static void discard(struct exchanges *exchanges, struct exchange *exchange)
{
    HASH_DEL(exchanges->open, exchange);
    for (int i = 0; i < exchange->count; i++)
        free(exchange->parts[i].bytes);
    json_decref(exchange->desertion);
    free(exchange->parts);
    free(exchange->key);
    free(exchange);
}

static void hand_out(const struct exchanges *exchanges, const struct exchange *exchange,
                     const json_t *request)
{
    const struct part *parts = exchange->parts;
    size_t size = 0;
    for (int i = 0; i < exchange->count; i++)
        size += FRAME_ITEM_PREFIX_BYTES + parts[i].size;
    AUTO_FREE char *body = xmalloc(size);
    char *end = body;
    for (int i = 0; i < exchange->count; i++) {
        frame_put_size(end, parts[i].size);
        end = mempcpy(end + FRAME_ITEM_PREFIX_BYTES, parts[i].bytes, parts[i].size);
    }
    /* An agent's parts are next to each other, as its ranks are. */
    for (int i = 0; i < exchange->count; i++) {
        if (parts[i].answered || (i > 0 && parts[i].agent == parts[i - 1].agent))
            continue;
        json_t *head =
            json_pack("{ss si si ss}", "type", "exchanged", "trial", exchange->trial, "attempt",
                      json_int_at(request, "attempt"), "tag", json_text_at(request, "tag"));
        bool spared = i > 0 && json_true_at(request, "to_root");
        exchanges->send(exchanges->context, parts[i].agent, head, body, spared ? 0 : size);
    }
}

static json_t *describe_desertion(const json_t *head, int agent)
{
    return json_pack("{ss si si si si ss sb}", "type", "worker_failed", "agent", agent, "trial",
                     json_int_at(head, "trial"), "attempt", json_int_at(head, "attempt"), "rank",
                     json_int_at(head, "absent"), "reason",
                     "ended with exit code 0, while other ranks wait for it in a collective",
                     "needed", true);
}

json_t *exchanges_add(struct exchanges *exchanges, int agent, const struct frame *part)
{
    const json_t *head = part->head;
    int index = json_int_at(head, "index");
    int count = json_int_at(head, "count");
    if (index < 0 || index >= count || count > PARTS_MAX)
        return NULL;
    AUTO_FREE char *key = xformat("%d %d %d %s", json_int_at(head, "trial"),
                                  json_int_at(head, "attempt"), count, json_text_at(head, "tag"));
    struct exchange *exchange;
    HASH_FIND_STR(exchanges->open, key, exchange);
    if (!exchange) {
        exchange = xmalloc(sizeof *exchange);
        *exchange = (struct exchange){.key = xstrdup(key),
                                      .trial = json_int_at(head, "trial"),
                                      .count = count,
                                      .parts = xcalloc((size_t)count, sizeof *exchange->parts)};
        HASH_ADD_STR(exchanges->open, key, exchange);
    }
    if (exchange->parts[index].bytes)
        return NULL;
    exchange->parts[index] =
        (struct part){memcpy(xmalloc(part->body_size), part->body, part->body_size),
                      part->body_size, agent, json_true_at(head, "answered")};
    exchange->arrived++;
    if (json_at(head, "absent") && exchange->absent++ == 0)
        exchange->desertion = describe_desertion(head, agent);
    json_t *desertion = NULL;
    if (exchange->arrived > exchange->absent) {
        desertion = exchange->desertion;
        exchange->desertion = NULL;
    }
    if (exchange->arrived == count && !exchange->absent)
        hand_out(exchanges, exchange, head);
    if (exchange->arrived == count)
        discard(exchanges, exchange);
    return desertion;
}

void exchanges_forget(struct exchanges *exchanges, int trial)
{
    struct exchange *exchange;
    struct exchange *next;
    HASH_ITER(hh, exchanges->open, exchange, next)
        if (exchange->trial == trial)
            discard(exchanges, exchange);
}

struct exchanges *exchanges_create(exchange_send_fn *send, void *context)
{
    struct exchanges *exchanges = xmalloc(sizeof *exchanges);
    *exchanges = (struct exchanges){.send = send, .context = context};
    return exchanges;
}

void exchanges_destroy(struct exchanges *exchanges)
{
    while (exchanges->open)
        discard(exchanges, exchanges->open);
    free(exchanges);
}
