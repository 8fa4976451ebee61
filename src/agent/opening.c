#include "agent/opening.h"

#include "agent/liveness.h"
#include "agent/source.h"
#include "control/controller.h"
#include "store/checkpoint.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>
#include <xxhash.h>

static char *find_dir(const struct agent_options *options, struct error *err)
{
    if (options->output_dir)
        return rundir_prepare(options->output_dir, err);
    /* By the command line, so that a config edited while the job waited is noticed, not missed. */
    AUTO_FREE char *chosen =
        rundir_choose(options->experiment->name, options->launch.job, options->launch.incarnation,
                      XXH3_64bits(options->command, strlen(options->command)), err);
    return chosen ? rundir_prepare(chosen, err) : NULL;
}

static int check_changes(const struct agent_options *options, const char *dir,
                         const struct run_state *state, struct error *err)
{
    AUTO_FREE char *changed =
        state->config ? experiment_compare(options->experiment, state->config).refused : NULL;
    if (!changed || options->accept_changes)
        return 0;
    return error_set(
        err,
        "the run in %s was last started with other values of: %s\nGive -o a new directory, or "
        "add --accept-changes to continue it with the new ones",
        dir, changed);
}

/* Whoever starts a program by hand knows what it does with its own files, but those in its trial
 * directory are ours to protect. */
static int check_reruns(const struct agent_options *options, const char *dir,
                        const struct run_state *state, struct error *err)
{
    for (int id = 1; id <= state->trial_count; id++) {
        const struct trial *trial = state_trial(state, id);
        bool at_rest = trial->phase == PHASE_COMPLETED || trial->phase == PHASE_INVALID;
        if (options->reruns || controller_may_rerun(trial, options->experiment))
            continue;
        struct experiment_changes changes = experiment_compare(options->experiment, state->config);
        bool reopens = !at_rest || changes.refused || changes.extended;
        free(changes.refused);
        if (reopens && (options->launch.incarnation > 0 || rundir_trial_has_files(dir, id)))
            return error_set(err, "trial %d in %s is not continued: %s", id, dir,
                             CONTROLLER_RERUN_ADVICE);
    }
    return 0;
}

static int inspect(const struct agent_options *options, const json_t *self, const char *dir,
                   int *last_segment, struct error *err)
{
    struct run_state *state = state_create();
    struct journal_tip tip;
    int status = STATUS_DONE;
    if (journal_read(dir, state_apply, state, &tip, err) < 0) {
        status = STATUS_FAILED;
    } else if (tip.header && !liveness_has_ended(state, tip.header) &&
               liveness_settle(dir, tip.header, self)) {
        const json_t *leader = json_at(tip.header, "leader");
        error_set(err, "the run in %s is still running, led by process %d on %s%s%s", dir,
                  json_int_at(leader, "pid"), json_text_at(leader, "host"),
                  json_at(leader, "job") ? " in job " : "", json_text_at(leader, "job"));
        status = STATUS_USAGE;
    } else if (check_changes(options, dir, state, err) < 0 ||
               check_reruns(options, dir, state, err) < 0) {
        status = STATUS_USAGE;
    }
    *last_segment = tip.segment;
    json_decref(tip.header);
    state_destroy(state);
    return status;
}

static int claim(const json_t *self, int last_segment, struct opened_run *run, struct error *err)
{
    run->state = state_create();
    run->journal = journal_claim(run->dir, last_segment, self, state_apply, run->state, err);
    if (!run->journal)
        return errno == EEXIST ? STATUS_USAGE : STATUS_FAILED;
    json_auto_t *snapshot = state_snapshot(run->state);
    if (journal_begin(run->journal, snapshot, err) < 0)
        return STATUS_FAILED;
    return STATUS_DONE;
}

int opening_take_over(const json_t *self, int last_segment, struct opened_run *run,
                      struct error *err)
{
    struct journal_tip tip;
    run->state = state_create();
    if (journal_read(run->dir, state_apply, run->state, &tip, err) < 0)
        return STATUS_FAILED;
    json_decref(tip.header);
    if (run->state->phase != PHASE_RUNNING)
        return STATUS_DONE;
    state_destroy(run->state);
    return claim(self, last_segment, run, err);
}

int opening_open(const struct agent_options *options, const json_t *self, struct opened_run *run,
                 struct error *err)
{
    *run = (struct opened_run){.dir = find_dir(options, err)};
    int last_segment = 0;
    int status = run->dir ? inspect(options, self, run->dir, &last_segment, err) : STATUS_USAGE;
    if (status == STATUS_DONE &&
        (source_place_checkpoints(options->experiment, run->dir, err) < 0 ||
         source_fetch(options->experiment, run->dir, err) < 0))
        status = STATUS_USAGE;
    if (status == STATUS_DONE)
        status = claim(self, last_segment, run, err);
    if (status != STATUS_DONE)
        opening_close(run);
    for (int id = 1; run->state && id <= run->state->trial_count; id++)
        if (state_trial(run->state, id)->phase != PHASE_COMPLETED)
            checkpoint_sweep_drafts(run->dir, id);
    return status;
}

void opening_close(struct opened_run *run)
{
    journal_close(run->journal);
    state_destroy(run->state);
    free(run->dir);
    *run = (struct opened_run){0};
}
