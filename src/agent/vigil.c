/* Watching a running group: for progress, for processes that stay stopped, and for who keeps the
 * others waiting. The controller decides what follows: see control/hangs.c. */
#include "agent/group.h"
#include "agent/proctree.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json.h"

#include <math.h>
#include <string.h>

/* Often while the attempt is young, so that a short one is seen too. */
static const double PERIOD_MIN_S = 0.1, PERIOD_MAX_S = 5, PERIOD_PER_AGE = 0.02;
enum { SAMPLES_PER_REPORT = 20, TREE_SCANS_PER_LIMIT = 4 };

struct vigil {
    struct watch *timer;
    double began_s, period_s;
    int64_t progress;
    int samples;
    double stopped_s; /* counted in our own ticks, so that a suspended job is not accused */
    double unscanned_s;
    bool tree_stopped;
};

/* Output counts only until there are steps: a stuck trainer may go on logging. */
static int64_t measure_progress(const struct group *group)
{
    int64_t steps = group->step;
    int64_t output = 0;
    for (const struct worker *worker = group->workers;
         worker < group->workers + group->worker_count; worker++) {
        steps += worker_checks_passed(worker) + worker->saves;
        output += worker->output_bytes;
    }
    return steps ? -steps : output;
}

static pid_t program_of(const struct worker *worker)
{
    return worker->keeper ? keeper_program_pid(worker->keeper) : 0;
}

static bool any_stopped(const struct group *group, bool whole_tree)
{
    for (int i = 0; i < group->worker_count; i++) {
        pid_t pid = program_of(&group->workers[i]);
        struct process program;
        size_t count = 0;
        AUTO_FREE struct process *tree = pid && whole_tree ? proctree_list(pid, &count) : NULL;
        if (pid && proctree_read(pid, &program) && program.state == 'T')
            return true;
        while (count-- > 0)
            if (tree[count].state == 'T')
                return true;
    }
    return false;
}

static void watch_for_stops(struct group *group, bool quiet)
{
    struct vigil *vigil = group->vigil;
    const struct experiment *experiment = group->agent->experiment;
    double limit_s = experiment->timeouts.hang_s > 0
                         ? fmin(experiment->timeouts.hang_s, experiment->timeouts.node_s)
                         : experiment->timeouts.node_s;
    vigil->unscanned_s = quiet ? vigil->unscanned_s + vigil->period_s : 0;
    vigil->tree_stopped &= quiet;
    if (vigil->unscanned_s > limit_s / TREE_SCANS_PER_LIMIT) {
        vigil->unscanned_s = 0;
        vigil->tree_stopped = any_stopped(group, true);
    }
    vigil->stopped_s =
        vigil->tree_stopped || any_stopped(group, false) ? vigil->stopped_s + vigil->period_s : 0;
    if (vigil->stopped_s > limit_s) {
        vigil->stopped_s = 0;
        group_tell(group, "process_stopped", NULL);
    }
}

/* A rank that waits for its peers sleeps on a lock or a socket. */
static bool is_waiting(pid_t pid)
{
    AUTO_FREE char *path = xformat("/proc/%d/wchan", pid);
    AUTO_FREE char *where = file_read(path, 256, NULL, NULL);
    return where && (strstr(where, "futex") || strstr(where, "poll"));
}

static void sample_waits(struct group *group)
{
    for (struct worker *worker = group->workers; worker < group->workers + group->worker_count;
         worker++)
        worker->busy_samples += program_of(worker) && !is_waiting(program_of(worker));
    if (++group->vigil->samples < SAMPLES_PER_REPORT)
        return;
    json_t *busy = json_object();
    for (struct worker *worker = group->workers; worker < group->workers + group->worker_count;
         worker++) {
        AUTO_FREE char *rank = xformat("%d", worker->rank);
        json_object_set_new(busy, rank,
                            json_real((double)worker->busy_samples / SAMPLES_PER_REPORT));
        worker->busy_samples = 0;
    }
    group->vigil->samples = 0;
    group_tell(group, "progress", json_pack("{so}", "busy", busy));
}

static void on_timer(void *context)
{
    struct group *group = context;
    struct vigil *vigil = group->vigil;
    const struct experiment *experiment = group->agent->experiment;
    if (group->ending)
        return;
    int64_t progress = measure_progress(group);
    bool quiet = progress == vigil->progress;
    vigil->progress = progress;
    if (!quiet)
        group_tell(group, "activity", NULL);
    watch_for_stops(group, quiet);
    if (group->size > 1 && !json_at(experiment->config, "roles"))
        sample_waits(group);

    double longest_s =
        fmin(PERIOD_MAX_S, (experiment->timeouts.hang_s > 0 ? experiment->timeouts.hang_s
                                                            : experiment->timeouts.node_s) /
                               8);
    vigil->period_s =
        fmin(fmax((clock_steady_s() - vigil->began_s) * PERIOD_PER_AGE, PERIOD_MIN_S), longest_s);
    watch_after(vigil->timer, vigil->period_s);
}

void vigil_begin(struct group *group)
{
    group->vigil = xmalloc(sizeof *group->vigil);
    *group->vigil =
        (struct vigil){watch_timer(on_timer, group), clock_steady_s(), .period_s = PERIOD_MIN_S};
    watch_after(group->vigil->timer, PERIOD_MIN_S);
}

void vigil_destroy(struct vigil *vigil)
{
    if (vigil)
        watch_destroy(vigil->timer);
    free(vigil);
}
