/* `resume: {from, args}`. Rank 0's agent chooses the match for the whole attempt, and watches for
 * new ones while it runs. */
#include "agent/group.h"
#include "agent/proctree.h"
#include "config/command.h"
#include "store/checkpoint.h"
#include "store/own.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>

/* Looking gets rarer as the attempt ages, and copying takes at most a share of the time. */
static const double PERIOD_MIN_S = 0.05, PERIOD_MAX_S = 10, PERIOD_PER_AGE = 0.02,
                    REST_PER_WORK = 5;

struct resume {
    struct group *group; /* which waits for resume_has_finished */
    struct own_checkpoints own;
    json_t *reported;
    struct watch *timer;
    bool on_lane, choosing, failed_early, last_look;
    pid_t *programs;
    int program_count;
    double began_s, work_s;
    bool failed, was_failing;
    struct error err;
};

/* A file that a dying worker has just let go of is not complete. */
static bool is_settled(void *context, const char *path)
{
    const struct resume *resume = context;
    for (int i = 0; i < resume->program_count; i++)
        if (proctree_writes_to(resume->programs[i], path) ||
            !proctree_is_whole(resume->programs[i]))
            return false;
    return !resume->last_look;
}

static void look(void *job)
{
    struct resume *resume = job;
    double began_s = clock_steady_s();
    resume->failed = resume->choosing ? own_choose(&resume->own, resume->failed_early, &resume->err)
                                      : own_watch(&resume->own, is_settled, resume, &resume->err);
    resume->work_s = clock_steady_s() - began_s;
}

static void chosen(struct resume *resume)
{
    struct group *group = resume->group;
    json_t *path = json_at(own_newest(resume->own.ledger), "path");
    if (resume->own.news)
        say("trial %d: %s", group->trial, resume->own.news);
    if (resume->failed) {
        group_fail(group, resume->err.text);
        return;
    }
    if (path)
        say("trial %d continues from %s", group->trial, json_string_value(path));
    json_object_set(group->agreed, "checkpoint", path);
    group_prepared(group);
}

static void looked(void *job)
{
    struct resume *resume = job;
    struct group *group = resume->group;
    resume->on_lane = false;
    if (!json_equal(resume->reported, resume->own.ledger)) {
        json_decref(resume->reported);
        resume->reported = json_deep_copy(resume->own.ledger);
        group_tell(group, "own_checkpoints", json_pack("{sO}", "ledger", resume->reported));
    }
    if (resume->choosing)
        chosen(resume);
    else if (resume->failed && !resume->was_failing)
        say("trial %d: %s", group->trial, resume->err.text);
    resume->was_failing = resume->failed;
    resume->choosing = false;
    double period_s = fmin((clock_steady_s() - resume->began_s) * PERIOD_PER_AGE, PERIOD_MAX_S);
    if (!resume->last_look)
        watch_after(resume->timer, fmax(period_s, PERIOD_MIN_S) + resume->work_s * REST_PER_WORK);
    if (group->ending)
        group_check_ended(group);
}

static void submit(void *context)
{
    struct resume *resume = context;
    const struct group *group = resume->group;
    for (int i = 0; i < resume->program_count; i++) {
        const struct keeper *keeper = group->workers[i].keeper;
        resume->programs[i] = keeper ? keeper_program_pid(keeper) : 0;
    }
    resume->on_lane = true;
    lane_submit(group->agent->storage, look, looked, resume);
}

void resume_prepare(struct group *group)
{
    const struct agent *agent = group->agent;
    if (!json_at(agent->experiment->config, "resume.from") || group->workers[0].rank != 0) {
        group_prepared(group);
        return;
    }
    json_auto_t *builtins = group_builtins(group);
    json_t *ledger = json_at(group->start, "own");
    struct resume *resume = xmalloc(sizeof *resume);
    *resume = (struct resume){
        .group = group,
        .own.pattern =
            command_resume_pattern(agent->experiment, json_at(group->start, "hparams"), builtins),
        .own.copies_dir = checkpoint_path(agent->dir, group->trial, "own"),
        .own.ledger = ledger ? json_deep_copy(ledger) : json_object(),

        .timer = watch_timer(submit, resume),
        .choosing = true,
        .failed_early = json_true_at(group->start, "failed_early"),
        .programs = xcalloc((size_t)group->worker_count, sizeof(pid_t)),
        .program_count = group->worker_count,
        .began_s = clock_steady_s(),
    };
    group->resume = resume;
    submit(resume);
}

bool resume_has_finished(struct group *group)
{
    struct resume *resume = group->resume;
    if (resume && !resume->on_lane && !resume->last_look) {
        resume->last_look = true;
        watch_stop(resume->timer);
        submit(resume);
    }
    return !resume || !resume->on_lane;
}

void resume_destroy(struct resume *resume)
{
    if (!resume)
        return;
    watch_destroy(resume->timer);
    json_decref(resume->own.ledger);
    json_decref(resume->reported);
    free(resume->own.pattern);
    free(resume->own.copies_dir);
    free(resume->own.news);
    free(resume->programs);
    free(resume);
}
