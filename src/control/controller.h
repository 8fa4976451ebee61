/* The controller decides everything, and does nothing: events in, records and commands out, with no
 * I/O, clock or randomness of its own. Commit the records before carrying out the commands.
 *
 * Events from the leader:
 * - open {epoch, id, seed, source}: start or continue the run; `id` and `seed` are for a new one
 * - take_over {epoch, leader, source}: instead of that, from a leader that is gone
 * - agents {agents, least}: these have joined; they are numbered on from the last
 * - agents_ready {agents}, agent_lost {agent, reason}, stop {reason, cause, now}
 * - stop_trial {trial}, committed {trial, save, error}, uploaded {error}, wake
 *
 * Events from the agents, all with {agent}:
 * - rejoin {attempts}, stop {reason, cause, now}, written {trial, save, files, error}
 *
 * Those that also have {trial, attempt}:
 * - library_used, code {code}, validated {step, metric, time, total}, own_checkpoints {ledger}
 * - saving {rank, saves}: the first of an agent's ranks has made that many
 * - saved {save, step, keep, needs_storage, rank}, checkpoint_damaged {name, reason}
 * - activity, worker_done {rank, saves}, process_stopped, stacks {stacks}, log_policy {name,
 * action}
 * - worker_failed {rank, reason, stderr, verdict, primary, needed}
 * - stopping, stop_checks {checks}, group_ended {step, checks, killed, aborted}
 *
 * Commands to an agent, all with {to}:
 *   start {trial, attempt...}, and with those two: stop, stop_at {check}, kill, dump {force}
 *   write {trial, save, name}, hold {trial, through, saves}, end {status}
 * Commands to the leader:
 *   commit {trial, save, name, contents}, remove {trial, name}, upload {trial, name}
 *   forget {trial}, say {text}, tally {trial, ended, failed, planned, best, score}
 *   end {refused, not_uploaded}
 */
#ifndef CONTROL_CONTROLLER_H
#define CONTROL_CONTROLLER_H

#include "config/experiment.h"
#include "control/state.h"

struct controller;

/* Borrows both. */
struct controller *controller_create(struct run_state *state, const struct experiment *experiment);
void controller_destroy(struct controller *controller);

/* Appends to the two arrays. `now_s` is the time of day. */
void controller_handle(struct controller *controller, const json_t *event, double now_s,
                       json_t *records, json_t *commands);

/* When it next needs a wake event, or INFINITY. */
double controller_wake_time(const struct controller *controller);

/* The longest that a save has taken to become durable. */
double controller_longest_save_s(const struct controller *controller);

/* Whether running the trial's program again is known not to destroy its work. */
bool controller_may_rerun(const struct trial *trial, const struct experiment *experiment);

/* What to tell a user whose trial may not. */
extern const char CONTROLLER_RERUN_ADVICE[];

/* A failure, on as many lines as it takes. The caller frees it. */
char *verdict_describe(const json_t *failure);

/* Saves are numbered in order across a trial's attempts. */
static inline int64_t save_number(int attempt, int64_t nth)
{
    return (int64_t)attempt << 32 | nth;
}

/* The name of the checkpoint that a save becomes. The caller frees it. */
char *save_name(int64_t number, int64_t step);

/* Whether a hold must wait for these records: a new leader that lacked one would count on the saves
 * that the hold lets go of. */
bool controller_releases_saves(const json_t *records);

#endif
