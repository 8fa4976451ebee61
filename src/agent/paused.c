/* We send a frame for each of the keeper's four descriptors. The last has a body of strings that
 * each end in NUL: the keeper's path, the number of arguments, those, and the variables.
 *
 * We get "paused" with its pid, "forked", "not_ahead", and "refused" with the reason as the body.
 */
#include "agent/paused.h"

#include "loop/channel.h"
#include "loop/child.h"
#include "loop/loop.h"
#include "util/alloc.h"
#include "util/json.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

/* It may be stopped, or stuck on a file system. */
static const double ANSWER_LIMIT_S = 10;

struct callback {
    void (*fn)(void *context);
    void *context;
};

struct paused {
    struct channel *channel; /* NULL once the process is gone */
    pid_t pid;               /* 0 until it has paused */
    char *reason;
    struct paused_refusal refusal;
    struct watch *answer_limit;
    struct callback on_answer, on_gone;
};

static void kill_process(void *context)
{
    const struct paused *paused = context;
    if (paused->channel && paused->pid > 0)
        kill(paused->pid, SIGKILL);
}

static void destroy(struct paused *paused)
{
    struct callback on_gone = paused->on_gone;
    watch_destroy(paused->answer_limit);
    free(paused->reason);
    free(paused);
    on_gone.fn(on_gone.context);
}

/* Takes `reason`. The first one stands. */
static void refuse(struct paused *paused, char *reason)
{
    if (paused->reason)
        free(reason);
    else
        paused->refusal.reason = paused->reason = reason;
}

static void answer(struct paused *paused)
{
    struct callback on_answer = paused->on_answer;
    paused->on_answer.fn = NULL;
    watch_stop(paused->answer_limit);
    if (on_answer.fn)
        on_answer.fn(on_answer.context);
}

static void on_closed(struct paused *paused)
{
    channel_destroy(paused->channel);
    paused->channel = NULL;
    paused->refusal.died = paused->pid && !paused->reason;
    refuse(paused, xstrdup(paused->pid ? "its paused process has died"
                                       : "its last start ended before its imports did"));
    if (paused->on_gone.fn)
        destroy(paused);
    else
        answer(paused);
}

static void on_frame(void *context, struct frame *frame)
{
    struct paused *paused = context;
    if (!frame) {
        on_closed(paused);
    } else if (json_text_is(frame->head, "type", "paused")) {
        paused->pid = json_int_at(frame->head, "pid");
        if (paused->on_gone.fn)
            kill_process(paused);
    } else if (json_text_is(frame->head, "type", "not_ahead")) {
        paused->refusal.not_ahead = true;
    } else {
        if (json_text_is(frame->head, "type", "refused"))
            refuse(paused, xformat("%.*s", (int)frame->body_size, (const char *)frame->body));
        answer(paused);
    }
}

struct paused *paused_create(int *far_end, struct error *err)
{
    int ends[2];
    if (child_socket_pair(ends, err) < 0)
        return NULL;
    struct paused *paused = xmalloc(sizeof *paused);
    *paused = (struct paused){.channel = channel_create(ends[0], on_frame, paused),
                              .answer_limit = watch_timer(kill_process, paused)};
    *far_end = ends[1];
    return paused;
}

const struct paused_refusal *paused_refusal(const struct paused *paused)
{
    return paused->reason ? &paused->refusal : NULL;
}

static void describe(FILE *body, const struct keeper_spec *spec)
{
    AUTO_FREE char *keeper = child_libexec_path("keeper");
    fprintf(body, "%s%c%zu%c", keeper, 0, json_array_size(spec->argv), 0);
    JSON_EACH(word, spec->argv)
        fprintf(body, "%s%c", json_string_value(word), 0);
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)spec->env, name, value)
        fprintf(body, "%s=%s%c", name, json_string_value(value), 0);
}

void paused_fork(struct paused *paused, const struct keeper_spec *spec, int keeper_fd,
                 void (*on_answer)(void *context), void *context)
{
    paused->on_answer = (struct callback){on_answer, context};
    watch_after(paused->answer_limit, ANSWER_LIMIT_S);
    AUTO_FREE char *bytes = NULL;
    size_t size = 0;
    FILE *body = open_memstream(&bytes, &size);
    if (!body)
        return;
    describe(body, spec);
    fclose(body);

    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(spec->stdio); i++)
        channel_send(paused->channel, json_pack("{ss}", "type", "stdio"), NULL, 0,
                     spec->stdio[i] < 0 ? null : spec->stdio[i]);
    channel_send(paused->channel, json_pack("{ss}", "type", "fork"), bytes, size, keeper_fd);
}

void paused_end(struct paused *paused, void (*on_gone)(void *context), void *context)
{
    paused->on_gone = (struct callback){on_gone, context};
    if (paused->channel)
        kill_process(paused);
    else
        destroy(paused);
}
