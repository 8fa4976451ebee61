/* Checkpoints in storage: the files of format/part.h or a worker's own, and a manifest with their
 * checksums. One is written under a draft name, and renamed when all of it is durable. */
#ifndef STORE_CHECKPOINT_H
#define STORE_CHECKPOINT_H

#include "util/error.h"

#include <jansson.h>

/* The caller frees these. */
char *checkpoint_path(const char *dir, int trial, const char *name);
char *checkpoint_draft_path(const char *path);

/* Lies in a draft until the commit: see store/parts.c. */
#define CHECKPOINT_INDEX ".dettrain-index"

/* Syncs the files that workers have put into the draft, and appends their manifest entries to
 * `files` unless that is NULL. */
int checkpoint_seal_directory(const char *path, json_t *files, struct error *err);

/* Whether the files of these entries are still in the draft, or already committed. */
bool checkpoint_has_files(const char *path, const json_t *files);

/* `contents` is {trial, step, ranks, files: [entry...]}. An entry's name may have directories in
 * it. Committing again does no harm. */
int checkpoint_commit(const char *path, const json_t *contents, struct error *err);

/* Reading fails with EBADMSG where the checkpoint is damaged, rather than out of reach. */
json_t *checkpoint_read_manifest(const char *path, struct error *err);

/* Checks the files that fall to `count` ranks from `first` on, when `size` ranks share the work. */
int checkpoint_verify_some(const char *path, const json_t *manifest, int first, int count, int size,
                           struct error *err);

int checkpoint_verify(const char *path, struct error *err);

/* Removes only what the manifest names. */
int checkpoint_remove(const char *path, struct error *err);

/* Removes the drafts of a trial that has no live attempt. */
void checkpoint_sweep_drafts(const char *dir, int trial);

#endif
