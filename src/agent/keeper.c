#include "agent/keeper.h"

#include "loop/channel.h"
#include "loop/child.h"
#include "util/alloc.h"
#include "util/json.h"

struct keeper {
    struct keeper_spec spec;
    struct channel *channel;
    char *unstartable;
    bool exited;
};

static void report_exit(struct keeper *keeper, int wait_status, bool killed_by_us)
{
    if (!keeper->exited && keeper->spec.on_exit)
        keeper->spec.on_exit(keeper->spec.context,
                             &(struct keeper_exit){wait_status, killed_by_us, keeper->unstartable});
    keeper->exited = true;
}

static void on_frame(void *context, struct frame *frame)
{
    struct keeper *keeper = context;
    if (frame && json_text_is(frame->head, "type", "exited"))
        report_exit(keeper, json_int_at(frame->head, "status"),
                    json_true_at(frame->head, "killed"));
    else if (frame && !keeper->unstartable)
        keeper->unstartable = xstrdup(json_text_at(frame->head, "reason"));
}

static void on_reaped(void *context, int wait_status)
{
    struct keeper *keeper = context;
    channel_drain(keeper->channel);
    /* A keeper that was killed takes its program with it. */
    report_exit(keeper, wait_status, false);
    keeper->spec.on_empty(keeper->spec.context);
    channel_destroy(keeper->channel);
    free(keeper->unstartable);
    free(keeper);
}

struct keeper *keeper_start(const struct keeper_spec *spec, struct error *err)
{
    int ends[2];
    if (child_socket_pair(ends, err) < 0)
        return NULL;
    AUTO_FREE char *cpus = xstrdup("");
    JSON_EACH(cpu, spec->cpus)
        xappend(&cpus, "%s%d", cpu_index ? "," : "", (int)json_integer_value(cpu));
    json_auto_t *argv = json_pack("[sss]", "keeper", cpus, spec->scratch ? spec->scratch : "");
    json_array_extend(argv, (json_t *)spec->argv);

    struct keeper *keeper = xmalloc(sizeof *keeper);
    *keeper = (struct keeper){.spec = *spec};
    struct child_spec child = {
        .argv = argv,
        .env = spec->env,
        .fds = {spec->stdio[0], spec->stdio[1], spec->stdio[2], ends[1], spec->extra_fd},
        .fd_count = spec->extra_fd < 0 ? KEEPER_EXTRA_FD : KEEPER_EXTRA_FD + 1,
        .on_exit = on_reaped,
        .context = keeper,
    };
    pid_t pid = child_spawn(&child, err);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        free(keeper);
        return NULL;
    }
    keeper->channel = channel_create(ends[0], on_frame, keeper);
    return keeper;
}

void keeper_signal(struct keeper *keeper, int number)
{
    channel_send(keeper->channel, json_pack("{ss si}", "type", "signal", "number", number), NULL, 0,
                 -1);
}
