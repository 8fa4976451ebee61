/* Checkpoints that a program writes itself, found by a glob. All of this blocks.
 *
 * The ledger is what the journal keeps about them:
 *   matches   {path, time, stamp}, oldest first; a stamp changes when the content does
 *   copies    {path, time, stamp, of}: ours, of a file that the program overwrites in place
 *   aside     {path, time, stamp, of}: matches that an attempt failed on, under a hidden name
 *   used      the stamp of the match that the last attempt started from
 *   doubted   the last attempt started from an older match because of such a failure
 */
#ifndef STORE_OWN_H
#define STORE_OWN_H

#include "util/error.h"

#include <jansson.h>

struct own_checkpoints {
    char *pattern;
    char *copies_dir;
    json_t *ledger;
    char *news; /* for the user, or NULL. The caller frees it */
};

/* Before an attempt: brings the ledger up to date, so that its last match is the one to start from.
 * `failed_early` tells that the previous attempt failed by itself soon after its start. */
int own_choose(struct own_checkpoints *own, bool failed_early, struct error *err);

/* During an attempt: notes new matches, and copies a lone file once it is complete. */
int own_watch(struct own_checkpoints *own, bool (*is_settled)(void *context, const char *path),
              void *context, struct error *err);

/* The newest match, or NULL. */
const json_t *own_newest(const json_t *ledger);

#endif
