/* A search's trial directories, which rank 0's agent looks after. */
#include "agent/group.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <stdio.h>
#include <string.h>

struct chore {
    char *path;
    char *kept_as; /* NULL to remove it if it is empty */
    int cause;
};

static void do_chore(void *job)
{
    struct chore *chore = job;
    if (rmdir(chore->path) < 0 && errno != ENOENT && chore->kept_as &&
        rename(chore->path, chore->kept_as) < 0)
        chore->cause = errno;
}

static void chore_done(void *job)
{
    struct chore *chore = job;
    if (chore->cause)
        say("cannot rename %s: %s", chore->path, strerror(chore->cause));
    free(chore->path);
    free(chore->kept_as);
    free(chore);
}

static void submit(const struct group *group, bool keeps)
{
    if (group->workers[0].rank != 0)
        return;
    struct chore *chore = xcalloc(1, sizeof *chore);
    chore->path = rundir_trial_path(group->agent->dir, group->trial);
    chore->kept_as = keeps ? xformat("%s.attempt-%d", chore->path, group->attempt - 1) : NULL;
    lane_submit(group->agent->storage, do_chore, chore_done, chore);
}

void trial_dir_prepare(const struct group *group)
{
    if (json_true_at(group->start, "starts_over"))
        submit(group, true);
}

void trial_dir_release(const struct group *group)
{
    /* A restart from memory expects it to be there. */
    if (group->agent->experiment->is_search && group->worker_count == group->size &&
        group->workers[0].saves == 0 && !json_at(group->start, "origin"))
        submit(group, false);
}
