#include "agent/job.h"

#include "agent/errand.h"
#include "loop/loop.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>
#include <string.h>

static const double FIRST_QUERY_S = 1, COMMAND_LIMIT_S = 60, CHECK_PERIOD_S = 1;
static const double NODE_POLL_FIRST_S = 2, NODE_POLL_GROWTH = 1.3;
enum { BARREN_STARTS_MAX = 2, REQUEUES_MAX = 1000, NODE_POLLS_MAX = 15, SECONDS_PER_DAY = 86400 };

/* Slurm may signal everything in the job again while one of its commands runs. */
static const char SLURM_COMMAND[] = "trap '' TERM USR1; SLURM_TIME_FORMAT=%s exec \"$@\"";

struct slurm_job {
    const struct launch *launch;
    char *id;
    struct job_hooks hooks;
    struct errand *errand;
    struct watch *timer;
    char *description;     /* scontrol's */
    double end_s, limit_s; /* end_s is 0 without a limit */
    bool confirming;
    json_t *lost_nodes; /* by name: whether it fell silent */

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
    AUTO_FREE char *host = field(job->description, "BatchHost");
    AUTO_FREE char *state = field(wait_status ? NULL : output, "State");
    bool fell_silent = json_is_true(json_object_get(job->lost_nodes, host));
    if (strstr(state, "DOWN") || strstr(state, "NOT_RESPONDING") || strchr(state, '*')) {
        say("the batch host is dead, so the job cannot end by itself; releasing it");
        run_slurm(job, json_pack("[ss]", "scancel", job->id), on_final_command);
    } else if (*state && fell_silent && job->node_polls < NODE_POLLS_MAX) {
        watch_after(job->timer, NODE_POLL_FIRST_S * pow(NODE_POLL_GROWTH, job->node_polls++));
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

/* From [DAYS-]HH:MM:SS. */
static double span_s(const struct slurm_job *job, const char *name)
{
    AUTO_FREE char *text = field(job->description, name);
    char *at = text;
    double days = strchr(text, '-') ? strtod(text, &at) : 0;
    double seconds = 0;
    while (*at && strchr("-:0123456789", *at)) {
        at += *at == '-' || *at == ':';
        seconds = seconds * 60 + (double)strtol(at, &at, 10);
    }
    return days * SECONDS_PER_DAY + seconds;
}

/* The reason alone may be left from an earlier start of the job. */
static bool has_timed_out(const struct slurm_job *job)
{
    double limit_s = span_s(job, "TimeLimit");
    return field_is(job, "Reason", "TimeLimit") && limit_s > 0 && span_s(job, "RunTime") >= limit_s;
}

/* Requeueing would also revive a job that its user has cancelled, so only a known cause counts. */
static const char *why_cut_short(const struct slurm_job *job)
{
    if (job->cause == STOP_NONE || job->cause >= STOP_USER)
        return NULL;
    if (!field_is(job, "JobState", "RUNNING"))
        return has_timed_out(job) ? "reached its time limit" : NULL;
    if (number(job, "PreemptTime") >= number(job, "StartTime"))
        return "was preempted";
    return job->cause == STOP_WARNING ? "is near its end"
           : job->cause == STOP_LOST  ? "has lost nodes"
                                      : NULL;
}

/* The rest of a line, since a path may have spaces. */
static json_t *path_field(const struct slurm_job *job, const char *key)
{
    const char *at = strstr(job->description, key);
    at = at ? at + strlen(key) : "";
    return json_stringn_nocheck(at, strcspn(at, "\n"));
}

/* Slurm empties the output files when the job starts again, unless it opened them to append. */
static void keep_output(struct slurm_job *job, errand_fn *done)
{
    static const char script[] = "[ \"$SLURM_OPEN_MODE\" = a ] || for file; do"
                                 " [ ! -f \"$file\" ] || cp -- \"$file\" \"$file.$0\"; done";
    run_slurm(job,
              json_pack("[sss o o o]", "/bin/sh", "-c", script,
                        json_sprintf("%d", job->launch->incarnation), path_field(job, " StdOut="),
                        path_field(job, " StdErr=")),
              done);
}

static bool is_requeued(const struct slurm_job *job)
{
    return number(job, "Restarts") > job->launch->incarnation;
}

static void on_output_kept(void *context, int wait_status, const char *output)
{
    struct slurm_job *job = context;
    job->errand = NULL;
    if (wait_status)
        say("cannot keep the job's output: %.*s", (int)strcspn(output, "\n"), output);
    if (is_requeued(job))
        finish(job);
    else
        run_slurm(job, json_pack("[sss]", "scontrol", "requeue", job->id), on_final_command);
}

static void decide(struct slurm_job *job)
{
    if (!job->description || field_is(job, "BatchFlag", "0")) {
        finish(job);
        return;
    }
    /* By hand, or by a preemption that gives no grace. */
    if (is_requeued(job)) {
        keep_output(job, on_output_kept);
        return;
    }
    const char *why = why_cut_short(job);
    const char *obstacle = job->obstacle;
    if (!obstacle && field_is(job, "Requeue", "0"))
        obstacle = "it was submitted without --requeue";
    if (why && obstacle)
        say("job %s %s, and is not requeued: %s", job->id, why, obstacle);
    if (!why || obstacle) {
        check_batch_host(job);
        return;
    }
    say("job %s %s; requeueing it", job->id, why);
    keep_output(job, on_output_kept);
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
            say("cannot ask Slurm about job %s: %.*s", job->id, (int)strcspn(output, "\n"), output);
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
    run_slurm(job, json_pack("[ssss]", "scontrol", "show", "job", job->id), on_description);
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

/* The last task of an array has the array's own id, by which Slurm would act on all its tasks. */
static char *exact_id(const struct launch *launch)
{
    int array = launch_variable("SLURM_ARRAY_JOB_ID");
    int task = launch_variable("SLURM_ARRAY_TASK_ID");
    bool is_last_task = task >= 0 && array == launch_variable("SLURM_JOB_ID");
    return is_last_task ? xformat("%d_%d", array, task) : xstrdup(launch->job);
}

struct slurm_job *job_create(const struct launch *launch, const struct job_hooks *hooks)
{
    if (!launch->job)
        return NULL;
    struct slurm_job *job = xmalloc(sizeof *job);
    *job = (struct slurm_job){.launch = launch,
                              .id = exact_id(launch),
                              .hooks = *hooks,
                              .timer = watch_timer(on_timer, job),
                              .lost_nodes = json_object()};
    watch_after(job->timer, FIRST_QUERY_S);
    return job;
}

void job_note_loss(struct slurm_job *job, const char *node, bool fell_silent)
{
    if (job && *node)
        json_object_set_new(job->lost_nodes, node, json_boolean(fell_silent));
}

void job_note_return(struct slurm_job *job, const char *node)
{
    if (job)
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
    free(job->id);
    free(job->description);
    free(job->obstacle);
    free(job);
}
