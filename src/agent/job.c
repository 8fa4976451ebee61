#include "agent/job.h"

#include "agent/errand.h"
#include "loop/loop.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>
#include <string.h>

static const double FIRST_QUERY_S = 1, COMMAND_LIMIT_S = 60, CHECK_PERIOD_S = 1, NODE_POLL_S = 10;
enum { BARREN_STARTS_MAX = 2, REQUEUES_MAX = 1000, NODE_POLLS_MAX = 40 };

/* Slurm may signal everything in the job again while one of its commands runs. */
static const char SLURM_COMMAND[] = "trap '' TERM USR1; SLURM_TIME_FORMAT=%s exec \"$@\"";

struct slurm_job {
    const struct launch *launch;
    struct job_hooks hooks;
    struct errand *errand;
    struct watch *timer;
    char *description;     /* scontrol's */
    double end_s, limit_s; /* end_s is 0 without a limit */
    bool confirming;
    json_t *lost_nodes;

    bool settling, final_query, settled;
    enum stop_cause cause; /* STOP_NONE unless the run has stopped */
    char *obstacle;
    int node_polls;
};

static void run_slurm(struct slurm_job *job, json_t *words, errand_fn *done)
{
    json_auto_t *argv = json_pack("[ssss]", "/bin/sh", "-c", SLURM_COMMAND, "sh");
    json_array_extend(argv, words);
    json_decref(words);
    job->errand = errand_start(argv, NULL, COMMAND_LIMIT_S, done, job);
}

/* The fields that we read come before any that hold the user's text, but for the job's name. */
static char *field(const char *description, const char *name)
{
    AUTO_FREE char *key = xformat(" %s=", name);
    const char *after_name = description ? strstr(description, " UserId=") : NULL;
    const char *at = description ? strstr(after_name ? after_name : description, key) : NULL;
    return at ? xformat("%.*s", (int)strcspn(at + strlen(key), " \n"), at + strlen(key))
              : xstrdup("");
}

static double number(const struct slurm_job *job, const char *name)
{
    AUTO_FREE char *text = field(job->description, name);
    return strtod(text, NULL);
}

static bool field_is(const struct slurm_job *job, const char *name, const char *value)
{
    AUTO_FREE char *text = field(job->description, name);
    return strcmp(text, value) == 0;
}

static void finish(struct slurm_job *job)
{
    job->settled = true;
    job->hooks.on_idle(job->hooks.context);
}

static void on_final_command(void *context, int wait_status, const char *output)
{
    struct slurm_job *job = context;
    job->errand = NULL;
    if (wait_status)
        say("Slurm refused: %.*s", (int)strcspn(output, "\n"), output);
    finish(job);
}

static void on_node(void *context, int wait_status, const char *output)
{
    struct slurm_job *job = context;
    job->errand = NULL;
    AUTO_FREE char *state = field(wait_status ? NULL : output, "State");
    if (strstr(state, "DOWN") || strstr(state, "NOT_RESPONDING") || strchr(state, '*')) {
        say("the batch host is dead, so the job cannot end by itself; releasing it");
        run_slurm(job, json_pack("[ss]", "scancel", job->launch->job), on_final_command);
    } else if (*state && ++job->node_polls < NODE_POLLS_MAX) {
        watch_after(job->timer, NODE_POLL_S);
    } else {
        finish(job);
    }
}

/* Slurm can take minutes to notice a dead node, and only its word is enough to end the job. */
static void check_batch_host(struct slurm_job *job)
{
    AUTO_FREE char *host = field(job->description, "BatchHost");
    if (field_is(job, "JobState", "RUNNING") && json_object_get(job->lost_nodes, host))
        run_slurm(job, json_pack("[sssss]", "scontrol", "-o", "show", "node", host), on_node);
    else
        finish(job);
}

/* Requeueing would also revive a job that its user has cancelled, so only a known cause counts. */
static const char *why_cut_short(const struct slurm_job *job)
{
    bool running = field_is(job, "JobState", "RUNNING");
    if (job->cause == STOP_NONE || job->cause >= STOP_USER ||
        number(job, "Restarts") > job->launch->incarnation)
        return NULL;
    if (!running)
        return field_is(job, "Reason", "TimeLimit") && job->end_s &&
                       clock_wall_s() > job->end_s - CHECK_PERIOD_S
                   ? "reached its time limit"
                   : NULL;
    if (number(job, "PreemptTime") >= number(job, "StartTime"))
        return "was preempted";
    return job->cause == STOP_WARNING ? "is near its end"
           : job->cause == STOP_LOST  ? "has lost nodes"
                                      : NULL;
}

static void decide(struct slurm_job *job)
{
    const char *why =
        field_is(job, "BatchFlag", "0") || !job->description ? NULL : why_cut_short(job);
    const char *obstacle = job->obstacle                   ? job->obstacle
                           : field_is(job, "Requeue", "0") ? "it was submitted without --requeue"
                                                           : NULL;
    if (why && obstacle)
        say("job %s %s, and is not requeued: %s", job->launch->job, why, obstacle);
    if (!why || obstacle) {
        check_batch_host(job);
        return;
    }
    say("job %s %s; requeueing it", job->launch->job, why);
    /* Slurm empties the output file when the job starts again, unless it was opened to append. */
    static const char script[] =
        "[ -f \"$2\" ] && cp -- \"$2\" \"$2.$3\"; exec scontrol requeue \"$1\"";
    const char *output = strstr(job->description, " StdOut=");
    output = output ? output + strlen(" StdOut=") : "";
    size_t length = strcspn(output, "\n");
    run_slurm(job,
              json_pack("[sssss o o]", "/bin/sh", "-c", script, "sh", job->launch->job,
                        json_stringn_nocheck(output, length),
                        json_sprintf("%d", job->launch->incarnation)),
              on_final_command);
}

static void query(struct slurm_job *job);

static void on_description(void *context, int wait_status, const char *output)
{
    struct slurm_job *job = context;
    job->errand = NULL;
    if (job->settled) {
        finish(job);
        return;
    }
    if (job->settling && !job->final_query) {
        job->final_query = true;
        query(job);
        return;
    }
    free(job->description);
    job->description = wait_status ? NULL : xstrdup(output);
    if (job->settling) {
        if (wait_status)
            say("cannot ask Slurm about job %s: %.*s", job->launch->job, (int)strcspn(output, "\n"),
                output);
        decide(job);
        return;
    }
    if (job->description && field_is(job, "JobState", "RUNNING")) {
        bool limited = !field_is(job, "TimeLimit", "UNLIMITED");
        job->end_s = limited ? number(job, "EndTime") : 0;
        job->limit_s = job->end_s - number(job, "StartTime");
    }
    if (job->end_s)
        watch_after(job->timer, 0);
}

static void query(struct slurm_job *job)
{
    run_slurm(job, json_pack("[ssss]", "scontrol", "show", "job", job->launch->job),
              on_description);
}

static void on_timer(void *context)
{
    struct slurm_job *job = context;
    if (job->settling) {
        check_batch_host(job);
        return;
    }
    double margin_s = job->end_s ? job->hooks.margin_s(job->hooks.context, job->limit_s) : 0;
    bool due = margin_s >= 0 && clock_wall_s() >= job->end_s - margin_s;
    if (due && job->confirming && job->end_s) {
        job->hooks.on_time_up(job->hooks.context);
        return;
    }
    /* The limit may have been raised since we asked. */
    job->confirming = due && job->end_s;
    if (due)
        query(job);
    else
        watch_after(job->timer, CHECK_PERIOD_S);
}

struct slurm_job *job_create(const struct launch *launch, const struct job_hooks *hooks)
{
    if (!launch->job)
        return NULL;
    struct slurm_job *job = xmalloc(sizeof *job);
    *job = (struct slurm_job){.launch = launch,
                              .hooks = *hooks,
                              .timer = watch_timer(on_timer, job),
                              .lost_nodes = json_object()};
    watch_after(job->timer, FIRST_QUERY_S);
    return job;
}

void job_note_silence(struct slurm_job *job, const char *node, bool is_silent)
{
    if (job && is_silent)
        json_object_set_new(job->lost_nodes, node, json_true());
    else if (job)
        json_object_del(job->lost_nodes, node);
}

void job_settle(struct slurm_job *job, const struct run_state *state, const char *obstacle)
{
    if (!job || job->settling)
        return;
    job->settling = true;
    watch_stop(job->timer);
    job->cause = state->phase == PHASE_STOPPED ? state->stop_cause : STOP_NONE;
    if (!obstacle && !state->gained && state->barren_starts >= BARREN_STARTS_MAX)
        obstacle = "three starts in a row have gained no checkpoint";
    if (!obstacle && job->launch->incarnation >= REQUEUES_MAX)
        obstacle = "that has been done a thousand times";
    job->obstacle = obstacle ? xstrdup(obstacle) : NULL;
    job->settled =
        (job->cause == STOP_NONE || job->cause >= STOP_USER) && !json_object_size(job->lost_nodes);
    job->final_query = !job->errand;
    errand_kill(job->errand);
    if (!job->errand && !job->settled)
        query(job);
}

bool job_is_idle(const struct slurm_job *job)
{
    return !job || (!job->errand && (job->settled || !job->settling));
}

void job_destroy(struct slurm_job *job)
{
    if (!job)
        return;
    watch_destroy(job->timer);
    json_decref(job->lost_nodes);
    free(job->description);
    free(job->obstacle);
    free(job);
}
