/* Checkpoints in storage: a safetensors file for each rank that has state, and a manifest with
 * their checksums. One is written under a draft name, and renamed when all of it is durable. */
#ifndef STORE_CHECKPOINT_H
#define STORE_CHECKPOINT_H

#include "util/error.h"

#include <jansson.h>

/* The caller frees it. */
char *checkpoint_path(const char *dir, int trial, const char *name);

/* Copies the first `size` bytes of `fd` into the draft. Returns the file's manifest entry. */
json_t *checkpoint_write_part(const char *path, int rank, int fd, size_t size, struct error *err);

/* `contents` is {trial, step, ranks, files: [entry...]}. */
int checkpoint_commit(const char *path, const json_t *contents, struct error *err);

/* Reading fails with EBADMSG where the checkpoint is damaged, rather than out of reach. */
json_t *checkpoint_read_manifest(const char *path, struct error *err);

/* Checks the rank's file and leaves it open in *fd, which is -1 if the rank stored nothing. */
int checkpoint_open_part(const char *path, const json_t *manifest, int rank, int *fd,
                         struct error *err);

int checkpoint_verify(const char *path, struct error *err);

/* Removes only what the manifest names. */
int checkpoint_remove(const char *path, struct error *err);

/* Removes the drafts of a trial that has no live attempt. */
void checkpoint_sweep_drafts(const char *dir, int trial);

#endif
