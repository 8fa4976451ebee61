#include "agent/keeper.h"

#include "agent/strays.h"
#include "loop/channel.h"
#include "loop/child.h"
#include "loop/loop.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <signal.h>
#include <sys/wait.h>

static const double SWEEP_FIRST_S = 0.001, SWEEP_LONGEST_S = 1;

struct keeper {
    struct keeper_spec spec;
    struct channel *channel;
    char *scratch, *unstartable;
    pid_t pid, program;
    bool is_our_child;
    bool exited, empty;
    struct watch *sweep;
    double sweep_period_s;
};

static void report_exit(struct keeper *keeper, struct keeper_exit exit)
{
    exit.unstartable = keeper->unstartable;
    keeper->program = 0;
    if (!keeper->exited && keeper->spec.on_exit)
        keeper->spec.on_exit(keeper->spec.context, &exit);
    keeper->exited = true;
}

static void destroy(struct keeper *keeper)
{
    channel_destroy(keeper->channel);
    watch_destroy(keeper->sweep);
    free(keeper->scratch);
    free(keeper->unstartable);
    free(keeper);
}

/* Finishes the work of a keeper that was killed, then reports the tree empty. */
static void sweep(void *context)
{
    struct keeper *keeper = context;
    if (!keeper->empty && !strays_clear(keeper->is_our_child ? 0 : keeper->pid)) {
        watch_after(keeper->sweep, keeper->sweep_period_s);
        if (keeper->sweep_period_s < SWEEP_LONGEST_S)
            keeper->sweep_period_s *= 1.5;
        return;
    }
    if (!keeper->empty && keeper->scratch)
        file_remove_tree(keeper->scratch, NULL);
    keeper->spec.on_empty(keeper->spec.context);
    destroy(keeper);
}

static void on_gone(struct keeper *keeper, int wait_status)
{
    /* A keeper that was killed takes its program with it. */
    report_exit(keeper, (struct keeper_exit){.wait_status = wait_status});
    sweep(keeper);
}

static void on_frame(void *context, struct frame *frame)
{
    struct keeper *keeper = context;
    const json_t *head = frame ? frame->head : NULL;
    if (!frame) {
        if (!keeper->is_our_child)
            on_gone(keeper, W_EXITCODE(0, SIGKILL));
    } else if (json_text_is(head, "type", "started")) {
        keeper->pid = json_int_at(head, "keeper");
        keeper->program = json_int_at(head, "program");
    } else if (json_text_is(head, "type", "exited")) {
        report_exit(keeper,
                    (struct keeper_exit){.wait_status = json_int_at(head, "status"),
                                         .killed_by_us = json_true_at(head, "killed"),
                                         .after_stop_signal = json_true_at(head, "signalled")});
    } else if (json_text_is(head, "type", "empty")) {
        keeper->empty = true;
    } else if (!keeper->unstartable) {
        keeper->unstartable = xstrdup(json_text_at(head, "reason"));
    }
}

static void on_reaped(void *context, int wait_status)
{
    struct keeper *keeper = context;
    channel_drain(keeper->channel);
    on_gone(keeper, wait_status);
}

struct keeper *keeper_create(const struct keeper_spec *spec, int *far_end, struct error *err)
{
    int ends[2];
    if (child_socket_pair(ends, err) < 0)
        return NULL;
    strays_expect();
    struct keeper *keeper = xmalloc(sizeof *keeper);
    *keeper = (struct keeper){.spec = *spec,
                              .channel = channel_create(ends[0], on_frame, keeper),
                              .scratch = spec->scratch ? xstrdup(spec->scratch) : NULL,
                              .sweep = watch_timer(sweep, keeper),
                              .sweep_period_s = SWEEP_FIRST_S};
    *far_end = ends[1];
    return keeper;
}

int keeper_spawn(struct keeper *keeper, const struct keeper_spec *spec, int far_end,
                 struct error *err)
{
    AUTO_FREE char *cpus = xstrdup("");
    JSON_EACH(cpu, spec->cpus)
        xappend(&cpus, "%s%d", cpu_index ? "," : "", (int)json_integer_value(cpu));
    json_auto_t *argv =
        json_pack("[s s* s s]", "keeper", spec->ignore_warning ? "--ignore-warning" : NULL, cpus,
                  spec->scratch ? spec->scratch : "");
    json_array_extend(argv, (json_t *)spec->argv);

    struct child_spec child = {
        .argv = argv,
        .env = spec->env,
        .fds = {spec->stdio[0], spec->stdio[1], spec->stdio[2], far_end, spec->extra_fd},
        .fd_count = spec->extra_fd < 0 ? KEEPER_EXTRA_FD : KEEPER_EXTRA_FD + 1,
        .on_exit = on_reaped,
        .context = keeper,
    };
    keeper->is_our_child = child_spawn(&child, err) >= 0;
    return keeper->is_our_child ? 0 : -1;
}

struct keeper *keeper_start(const struct keeper_spec *spec, struct error *err)
{
    AUTO_CLOSE int far_end = -1;
    struct keeper *keeper = keeper_create(spec, &far_end, err);
    if (keeper && keeper_spawn(keeper, spec, far_end, err) < 0) {
        destroy(keeper);
        return NULL;
    }
    return keeper;
}

pid_t keeper_program_pid(const struct keeper *keeper)
{
    return keeper->program;
}

void keeper_renew(struct keeper *keeper, double lease_s)
{
    channel_send(keeper->channel, json_pack("{ss sf}", "type", "renew", "lease_s", lease_s), NULL,
                 0, -1);
}

void keeper_signal(struct keeper *keeper, int number)
{
    channel_send(keeper->channel, json_pack("{ss si}", "type", "signal", "number", number), NULL, 0,
                 -1);
}
