/* Feeding the controller, and carrying out what it commands. */
#include "agent/leader.h"
#include "agent/group.h"
#include "config/storage.h"
#include "control/controller.h"

#include "store/checkpoint.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>

/* The least time to leave before a job's end, unless that is more than this share of its limit. */
static const double MARGIN_S = 30, UNKNOWN_SHARE = 0.1;

void leader_on_message(struct leader *leader, int agent, const struct frame *frame)
{
    if (leader->ended)
        return;
    if (json_text_is(frame->head, "type", "exchange")) {
        json_t *desertion = exchanges_add(leader->exchanges, agent, frame);
        if (desertion)
            scribe_submit(leader->scribe, desertion);
    } else if (json_text_is(frame->head, "type", "progress")) {
        progress_update(leader->progress, frame->head);
    } else {
        if (agent >= 0)
            json_object_set_new(frame->head, "agent", json_integer(agent));
        scribe_submit(leader->scribe, json_incref(frame->head));
    }
}

void leader_abort(struct leader *leader, int status, const char *reason)
{
    if (leader->failure_status != STATUS_DONE)
        return;
    leader->failure_status = status;
    leader->failure = xstrdup(reason);
    scribe_submit(leader->scribe,
                  json_pack("{ss so ss sb}", "type", "stop", "reason", json_from_message(reason),
                            "cause", "failure", "now", true));
}

static void end(struct leader *leader, int status)
{
    leader->ended = true;
    members_dismiss(leader, status);
}

void leader_step_down(struct leader *leader, const char *reason)
{
    struct agent *agent = leader->agent;
    say("%s no longer leads: %s", json_text_at(agent->record, "host"), reason);
    leader->ended = leader->deposed = true;
    groups_kill_all(agent);
    scribe_halt(leader->scribe);
    remote_abandon(leader->remote);
    members_drop_all(leader->members);
    uplink_lose(agent->uplink);
    if (!agent->welcome)
        agent_finish(agent, STATUS_STOPPED);
}

int leader_exit_status(const struct run_state *state)
{
    return state->phase == PHASE_COMPLETED ? STATUS_DONE
           : state->phase == PHASE_FAILED  ? STATUS_FAILED
                                           : STATUS_STOPPED;
}

static void on_journal_failure(void *context, const char *reason, bool replaced)
{
    struct leader *leader = context;
    if (leader->ended)
        return;
    if (replaced) {
        leader_step_down(leader, reason);
        return;
    }
    progress_end(leader->progress);
    say("%s\nThe run ends here; what it had committed is safe.", reason);
    end(leader, STATUS_FAILED);
}

static void announce_best(const struct leader *leader)
{
    const struct run_state *state = leader->run.state;
    const struct trial *best = state_best_trial(state);
    if (!best)
        return;
    struct point point = state_point_of(state, best);
    AUTO_FREE char *values = json_to_text(best->hparams, 0);
    AUTO_FREE char *text = xformat("the best is trial %d: %s %.6g", best->id,
                                   leader->experiment->searcher.metric, point.mean);
    if (point.scored > 1)
        xappend(&text, " (mean of %d seeds, standard deviation %.2g)", point.scored,
                point.deviation);
    xappend(&text, "\n  hyperparameters: %s", values);
    const json_t *checkpoint = trial_latest_checkpoint(best);
    JSON_EACH(other, best->checkpoints)
        if (!json_true_at(other, "damaged") &&
            json_double_at(other, "metric") == state_score(state, best))
            checkpoint = other;
    AUTO_FREE char *path =
        checkpoint ? checkpoint_path(leader->run.dir, best->id, json_text_at(checkpoint, "name"))
                   : rundir_trial_path(leader->run.dir, best->id);
    say("%s\n  %s: %s", text, checkpoint ? "checkpoint" : "directory", path);
}

static void on_end(struct leader *leader, const json_t *command)
{
    const struct run_state *state = leader->run.state;
    const char *dir = leader->run.dir;
    const char *reason = leader->failure ? leader->failure : state->reason;
    int status = leader->failure                    ? leader->failure_status
                 : json_true_at(command, "refused") ? STATUS_USAGE
                                                    : leader_exit_status(state);
    progress_end(leader->progress);
    if (leader->experiment->is_search)
        announce_best(leader);
    const struct trial *first = state_trial(state, 1);
    if (!reason && first && first->phase == PHASE_INVALID && state->trial_count == 1)
        reason = "its hyperparameters are invalid";
    if (reason && status != STATUS_STOPPED)
        say("%s", reason);
    if (leader->agent->options->test)
        say("the test %s", status == STATUS_DONE ? "passed" : "did not pass");
    else if (status == STATUS_STOPPED)
        say("stopped: %s\nTo continue, run it again with -o %s", reason ? reason : "as asked", dir);
    else
        say("%s: %s", status == STATUS_DONE ? "completed" : "failed", dir);
    int behind = json_int_at(command, "not_uploaded");
    if (behind)
        say("%d checkpoint%s not uploaded; run it again with -o %s to finish that", behind,
            behind == 1 ? " is" : "s are", dir);
    end(leader, behind && status == STATUS_DONE ? STATUS_STOPPED : status);
}

/* Committing or removing a checkpoint, on the storage lane. Both are safe for a leader that has
 * been replaced: only the journal makes a checkpoint count, and a removal is in it already. */
struct chore {
    struct leader *leader;
    json_t *command;
    char *path;
    bool failed;
    struct error err;
};

static void do_chore(void *job)
{
    struct chore *chore = job;
    const json_t *contents = json_at(chore->command, "contents");
    /* An earlier leader may have got this far with the same save. */
    json_auto_t *manifest = contents ? checkpoint_read_manifest(chore->path, NULL) : NULL;
    if (!manifest)
        chore->failed = contents ? checkpoint_commit(chore->path, contents, &chore->err)
                                 : checkpoint_remove(chore->path, &chore->err);
}

static void chore_done(void *job)
{
    struct chore *chore = job;
    const json_t *command = chore->command;
    if (json_at(command, "contents"))
        scribe_submit(chore->leader->scribe,
                      json_pack("{ss sO sO so*}", "type", "committed", "trial",
                                json_at(command, "trial"), "save", json_at(command, "save"),
                                "error",
                                chore->failed ? json_from_message(chore->err.text) : NULL));
    else if (chore->failed)
        say("%s", chore->err.text);
    json_decref(chore->command);
    free(chore->path);
    free(chore);
}

static void start_chore(struct leader *leader, json_t *command)
{
    struct chore *chore = xmalloc(sizeof *chore);
    *chore = (struct chore){.leader = leader,
                            .command = json_incref(command),
                            .path = checkpoint_path(leader->run.dir, json_int_at(command, "trial"),
                                                    json_text_at(command, "name"))};
    lane_submit(leader->agent->storage, do_chore, chore_done, chore);
    if (!json_at(command, "contents"))
        remote_remove(leader->remote, json_int_at(command, "trial"), json_text_at(command, "name"));
}

static void carry_out(void *context, json_t *command)
{
    struct leader *leader = context;
    if (json_at(command, "to"))
        members_send(leader, json_int_at(command, "to"), json_incref(command), NULL, 0);
    else if (json_text_is(command, "type", "say"))
        say("%s", json_text_at(command, "text"));
    else if (json_text_is(command, "type", "tally"))
        progress_tally(leader->progress, command, leader->experiment->searcher.metric);
    else if (json_text_is(command, "type", "forget"))
        exchanges_forget(leader->exchanges, json_int_at(command, "trial"));
    else if (json_text_is(command, "type", "end"))
        on_end(leader, command);
    else if (json_text_is(command, "type", "upload"))
        remote_upload(leader->remote, json_int_at(command, "trial"), json_text_at(command, "name"));
    else
        start_chore(leader, command);
}

static json_t *pulse_progress(void *leader)
{
    return progress_summary(((struct leader *)leader)->progress);
}

static void on_idle(void *leader)
{
    agent_on_progress(((struct leader *)leader)->agent);
}

static void on_remote(void *context, json_t *event)
{
    struct leader *leader = context;
    if (event)
        scribe_submit(leader->scribe, event);
    agent_on_progress(leader->agent);
}

/* Time for the ranks to reach a check and for a save to become durable, with room to spare. A
 * program that is only signalled gets a share of the limit instead. */
static double stop_margin_s(void *context, double time_limit_s)
{
    const struct leader *leader = context;
    const struct run_state *state = leader->run.state;
    double margin_s = -1;
    for (int i = 0; i < state->trial_count; i++) {
        const struct trial *trial = state->trials[i];
        if (trial->phase != PHASE_RUNNING || !controller_may_rerun(trial, leader->experiment))
            continue;
        double measured_s = scribe_longest_save_s(leader->scribe);
        double unknown_s =
            fmin(leader->experiment->timeouts.shutdown_s, time_limit_s * UNKNOWN_SHARE);
        double needed_s = trial->uses_library && measured_s > 0
                              ? 3 * measured_s + 2 * progress_step_s(leader->progress, trial->id)
                              : unknown_s;
        margin_s = fmax(margin_s, fmin(MARGIN_S, time_limit_s * UNKNOWN_SHARE) + needed_s);
    }
    return fmin(margin_s, time_limit_s / 2);
}

static void on_time_up(void *leader)
{
    scribe_submit(((struct leader *)leader)->scribe,
                  json_pack("{ss ss ss}", "type", "stop", "reason", "the job's time limit is near",
                            "cause", "warning"));
}

struct leader *leader_create(struct agent *agent, const struct experiment *experiment,
                             const struct opened_run *run, json_t *first_event)
{
    struct leader *leader = xmalloc(sizeof *leader);
    *leader = (struct leader){.agent = agent,
                              .experiment = experiment,
                              .run = *run,
                              .earlier = agent->leader,
                              .exchanges = exchanges_create(members_send, leader),
                              .progress = progress_create(agent->console, experiment->is_search)};
    agent->leader = leader;
    struct scribe_hooks hooks = {carry_out, on_journal_failure, pulse_progress, on_idle, leader};
    leader->scribe = scribe_create(&leader->run, experiment, &hooks);
    scribe_submit(leader->scribe, first_event);
    if (storage_is_remote(experiment->config))
        leader->remote =
            remote_create(experiment->config, run->dir, run->state->id, on_remote, leader);
    /* A job that only joined must not be requeued. */
    if (!agent->options->join)
        leader->job = job_create(&agent->options->launch,
                                 &(struct job_hooks){stop_margin_s, on_time_up, on_idle, leader});
    return leader;
}

bool leader_is_leading(const struct leader *leader)
{
    return leader && !leader->deposed;
}

bool leader_has_company(const struct leader *leader)
{
    return leader && json_array_size(leader->run.state->agents) > 1;
}

static const char *requeue_obstacle(const struct leader *leader)
{
    const struct run_state *state = leader->run.state;
    for (int i = 0; i < state->trial_count; i++)
        if (state->trials[i]->phase == PHASE_STOPPED &&
            !controller_may_rerun(state->trials[i], leader->experiment))
            return CONTROLLER_RERUN_ADVICE;
    return NULL;
}

void leader_wind_up(struct leader *leader)
{
    if (!leader_is_leading(leader) || !members_have_left(leader->members))
        return;
    remote_finish(leader->remote);
    /* A requeue ends the job, so it comes last. */
    if (remote_is_idle(leader->remote))
        job_settle(leader->job, leader->run.state, requeue_obstacle(leader));
}

bool leader_is_done(const struct leader *leader)
{
    return !leader || (scribe_is_idle(leader->scribe) && remote_is_idle(leader->remote) &&
                       job_is_idle(leader->job) && members_have_left(leader->members) &&
                       leader_is_done(leader->earlier));
}

void leader_destroy(struct leader *leader)
{
    if (!leader)
        return;
    leader_destroy(leader->earlier);
    members_destroy(leader->members);
    remote_destroy(leader->remote);
    job_destroy(leader->job);
    scribe_destroy(leader->scribe);
    exchanges_destroy(leader->exchanges);
    progress_destroy(leader->progress);
    opening_close(&leader->run);
    free(leader->failure);
    free(leader);
}
