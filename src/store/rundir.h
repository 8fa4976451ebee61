/* The run directory itself, and its small files. dettrain-run(5) describes the layout. */
#ifndef STORE_RUNDIR_H
#define STORE_RUNDIR_H

#include "util/error.h"

#include <jansson.h>
#include <stdint.h>

/* Raise it, with a migration, when a release could misread what a newer one stores. */
enum { RUNDIR_FORMAT = 1 };

enum { RUNDIR_KEY_BYTES = 32 };

/* Where a start without -o puts its directory. */
#define RUNDIR_DEFAULT_PARENT "runs"

/* Makes `path` a run directory unless it is one. Returns its absolute path, which the caller
 * frees. */
char *rundir_prepare(const char *path, struct error *err);

/* Picks a directory under RUNDIR_DEFAULT_PARENT for a start without -o. `job` is Slurm's id or
 * NULL. It is a new one, unless this is a later `incarnation` of a requeued job: then each start
 * takes the first of the job's directories that had the same `fingerprint` and is not yet taken. */
char *rundir_choose(const char *name, const char *job, int incarnation, uint64_t fingerprint,
                    struct error *err);

bool rundir_holds_run(const char *dir);

int rundir_read_key(const char *dir, unsigned char key[RUNDIR_KEY_BYTES], struct error *err);

/* The caller frees it. */
char *rundir_trial_path(const char *dir, int trial);

/* Whether the trial's own directory holds anything. */
bool rundir_trial_has_files(const char *dir, int trial);

/* The leader's sign of life, with the progress that is too frequent for the journal. */
int rundir_write_pulse(const char *dir, const json_t *pulse, struct error *err);
json_t *rundir_read_pulse(const char *dir);

/* A request from `dettrain stop`. Posting fails with EEXIST while an earlier one waits. */
int rundir_post_request(const char *dir, const json_t *request, struct error *err);
json_t *rundir_take_request(const char *dir);

#endif
