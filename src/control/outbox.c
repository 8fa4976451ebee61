#include "control/outbox.h"

#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

/* An attempt's end is in the journal long before this many others have ended here. */
enum { ENDED_KEPT = 512, VALIDATIONS_KEPT = 64 };

struct outbox {
    json_t *attempts; /* by trial: {attempt, ended, validations, messages: {KEY: {head, body}}} */
    json_t *stop;
    int ended;
    int writes, stale_writes; /* commanded and not yet answered */
};

struct outbox *outbox_create(void)
{
    struct outbox *outbox = xcalloc(1, sizeof *outbox);
    outbox->attempts = json_object();
    return outbox;
}

void outbox_destroy(struct outbox *outbox)
{
    json_decref(outbox->attempts);
    json_decref(outbox->stop);
    free(outbox);
}

static void disown_writes(struct outbox *outbox)
{
    outbox->stale_writes += outbox->writes;
    outbox->writes = 0;
}

void outbox_reset(struct outbox *outbox)
{
    json_object_clear(outbox->attempts);
    outbox->ended = 0;
    disown_writes(outbox);
}

static json_t *attempt_of(const struct outbox *outbox, const json_t *message)
{
    AUTO_FREE char *trial = xformat("%d", json_int_at(message, "trial"));
    return json_object_get(outbox->attempts, trial);
}

static void forget(struct outbox *outbox, const char *trial)
{
    outbox->ended -= json_true_at(json_object_get(outbox->attempts, trial), "ended");
    json_object_del(outbox->attempts, trial);
}

/* An attempt that starts from memory has the slots of the last, and takes over its saves: they may
 * not be durable yet. */
static json_t *inherited_messages(const json_t *last, const json_t *start)
{
    json_t *inherited = json_object();
    const char *key;
    json_t *message;
    json_object_foreach(json_at(last, "messages"), key, message) {
        json_t *head = json_at(message, "head");
        if (!json_text_is(head, "type", "saved") ||
            json_int64_at(head, "save") > json_int64_at(start, "origin.save"))
            continue;
        json_object_set(head, "attempt", json_at(start, "attempt"));
        json_object_set(inherited, key, message);
    }
    return inherited;
}

static void begin_attempt(struct outbox *outbox, const json_t *start)
{
    AUTO_FREE char *trial = xformat("%d", json_int_at(start, "trial"));
    json_t *messages = inherited_messages(attempt_of(outbox, start), start);

    forget(outbox, trial);
    json_object_set_new(outbox->attempts, trial,
                        json_pack("{si si so}", "trial", json_int_at(start, "trial"), "attempt",
                                  json_int_at(start, "attempt"), "messages", messages));
    const char *oldest;
    json_t *attempt;
    void *next;
    json_object_foreach_safe(outbox->attempts, next, oldest, attempt) {
        if (outbox->ended <= ENDED_KEPT)
            break;
        if (json_true_at(attempt, "ended"))
            forget(outbox, oldest);
    }
}

static bool is_released(const json_t *saved, const json_t *hold)
{
    JSON_EACH(number, json_at(hold, "saves"))
        if (json_equal(number, json_at(saved, "save")))
            return false;
    return json_int64_at(saved, "save") <= json_int64_at(hold, "through");
}

/* Exchanges of one series have tags that differ in their last word. */
static bool in_same_series(const char *tag, const char *other)
{
    const char *last_word = strrchr(tag, ' ');
    return last_word && strncmp(tag, other, (size_t)(last_word + 1 - tag)) == 0;
}

/* Not every stop is in the journal, and workers that obey one end as if they were done. */
static void note_stop(struct outbox *outbox, const json_t *command)
{
    json_auto_t *event =
        json_pack("{ss sO sO}", "type", "stopping", "trial", json_at(command, "trial"), "attempt",
                  json_at(command, "attempt"));
    outbox_note_event(outbox, event, NULL, 0);
}

/* Others may not have had the answer to the last exchange of a series, but must have had the one
 * before, or they would not have taken part in this one. */
void outbox_note_command(struct outbox *outbox, const json_t *command)
{
    bool is_hold = json_text_is(command, "type", "hold");
    bool is_answer = json_text_is(command, "type", "exchanged");
    json_t *attempt = attempt_of(outbox, command);
    if (json_text_is(command, "type", "start"))
        begin_attempt(outbox, command);
    outbox->writes += json_text_is(command, "type", "write");
    if (json_text_is(command, "type", "stop"))
        note_stop(outbox, command);
    if (!is_hold &&
        !(is_answer && json_int_at(attempt, "attempt") == json_int_at(command, "attempt")))
        return;

    const char *tag = json_text_at(command, "tag");
    json_t *messages = json_at(attempt, "messages");
    const char *key;
    json_t *message;
    void *next;
    json_object_foreach_safe(messages, next, key, message) {
        json_t *head = json_at(message, "head");
        if (is_answer && json_text_is(head, "tag", tag))
            json_object_set_new(head, "answered", json_true());
        else if (is_hold ? json_text_is(head, "type", "saved") && is_released(head, command)
                         : json_true_at(head, "answered") &&
                               in_same_series(tag, json_text_at(head, "tag")))
            json_object_del(messages, key);
    }
}

/* A message replaces an earlier one with the same key. NULL for one that is not worth repeating. */
static char *key_of(json_t *attempt, const json_t *event)
{
    static const char *const fleeting[] = {"progress", "activity", "saving", "stop_checks",
                                           "stacks"};
    const char *type = json_text_at(event, "type");
    for (size_t i = 0; i < COUNT_OF(fleeting); i++)
        if (strcmp(type, fleeting[i]) == 0)
            return NULL;
    int nth = 0;
    if (strcmp(type, "validated") == 0) {
        nth = (json_int_at(attempt, "validations") + 1) % VALIDATIONS_KEPT;
        json_object_set_new(attempt, "validations", json_integer(nth));
    }
    return xformat("%s %d %d %lld %s %d %s%s", type, nth, json_int_at(event, "rank"),
                   (long long)json_int64_at(event, "save"), json_text_at(event, "tag"),
                   json_int_at(event, "index"), json_text_at(event, "verdict"),
                   json_text_at(event, "action"));
}

bool outbox_note_event(struct outbox *outbox, json_t *event, const void *body, size_t size)
{
    if (json_text_is(event, "type", "written")) {
        bool stale = outbox->stale_writes > 0;
        outbox->stale_writes -= stale;
        outbox->writes -= !stale;
        return !stale;
    }
    if (json_text_is(event, "type", "stop") && !json_at(event, "trial")) {
        json_decref(outbox->stop);
        outbox->stop = json_copy(event);
    }
    json_t *attempt = attempt_of(outbox, event);
    bool current = attempt && json_int_at(attempt, "attempt") == json_int_at(event, "attempt");
    AUTO_FREE char *key = current ? key_of(attempt, event) : NULL;
    if (!key)
        return true;
    json_t *messages = json_at(attempt, "messages");
    json_object_del(messages, key);
    json_object_set_new(messages, key,
                        json_pack("{so so}", "head", json_copy(event), "body",
                                  json_stringn_nocheck(size ? body : "", size)));
    if (json_text_is(event, "type", "group_ended")) {
        json_object_set_new(attempt, "ended", json_true());
        outbox->ended++;
    }
    return true;
}

void outbox_replay(struct outbox *outbox, int agent, int opened, outbox_send_fn *send,
                   void *context)
{
    disown_writes(outbox);
    json_t *known = json_object();
    const char *trial;
    json_t *attempt;
    json_object_foreach(outbox->attempts, trial, attempt)
        json_object_set(known, trial, json_at(attempt, "attempt"));
    send(context,
         json_pack("{ss si si so}", "type", "rejoin", "agent", agent, "opened", opened, "attempts",
                   known),
         NULL, 0);
    if (outbox->stop)
        send(context, json_copy(outbox->stop), NULL, 0);
    json_object_foreach(outbox->attempts, trial, attempt) {
        const char *key;
        json_t *message;
        json_object_foreach(json_at(attempt, "messages"), key, message) {
            const json_t *body = json_at(message, "body");
            send(context, json_copy(json_at(message, "head")), json_string_value(body),
                 json_string_length(body));
        }
    }
}
