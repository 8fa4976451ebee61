#include "agent/source.h"

#include "config/storage.h"
#include "store/checkpoint.h"
#include "store/journal.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"
#include "util/say.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

int source_place_checkpoints(const struct experiment *experiment, const char *dir,
                             struct error *err)
{
    AUTO_FREE char *root = storage_directory(experiment->config);
    AUTO_FREE char *link = xformat("%s/checkpoints", dir);
    if (!root)
        return 0;
    if (file_make_dirs(root, err) < 0)
        return -1;
    AUTO_FREE char *wanted = realpath(root, NULL);
    AUTO_FREE char *actual = realpath(link, NULL);
    if (!wanted || !actual)
        return error_sys(err, "cannot use %s", wanted ? link : root);
    if (rmdir(link) < 0) {
        if (strncmp(actual, wanted, strlen(wanted)) != 0)
            say("the run's checkpoints stay in %s, where it began to put them", actual);
        return 0;
    }
    AUTO_FREE char *target = xformat("%s/%s-XXXXXX", wanted, basename(dir));
    if (!mkdtemp(target) || symlink(target, link) < 0)
        return error_sys(err, "cannot create %s", target);
    return file_sync_parent(target, err) < 0 ? -1 : file_sync_parent(link, err);
}

/* The newest checkpoint of trial `id`, or with id 0, the one with `uuid`. */
static char *find_in_run(const char *dir, int id, const char *uuid, struct error *err)
{
    struct run_state *state = state_create();
    struct journal_tip tip;
    char *path = NULL;
    if (journal_read(dir, state_apply, state, &tip, err) == 0)
        error_set(err, "%s has no such checkpoint", dir);
    for (int i = 0; i < state->trial_count; i++) {
        const struct trial *trial = state->trials[i];
        JSON_EACH(checkpoint, trial->checkpoints) {
            AUTO_FREE char *its_uuid = state_checkpoint_uuid(state, trial, checkpoint);
            if (!path && (id ? trial->id == id && checkpoint == trial_latest_checkpoint(trial)
                             : strcasecmp(its_uuid, uuid) == 0))
                path = checkpoint_path(dir, trial->id, json_text_at(checkpoint, "name"));
        }
    }
    json_decref(tip.header);
    state_destroy(state);
    return path;
}

static char *find_nearby(const char *dir, const char *uuid, struct error *err)
{
    AUTO_FREE char *parent = xformat("%s/..", dir);
    const char *const places[] = {parent, RUNDIR_DEFAULT_PARENT};
    char *path = NULL;
    for (size_t i = 0; i < COUNT_OF(places) && !path; i++) {
        DIR *listing = opendir(places[i]);
        for (const struct dirent *entry; listing && !path && (entry = readdir(listing));) {
            AUTO_FREE char *run = xformat("%s/%s", places[i], entry->d_name);
            path = find_in_run(run, 0, uuid, NULL);
        }
        if (listing)
            closedir(listing);
    }
    error_set(
        err,
        "%s is no checkpoint's path, nor the uuid of one in a run beside this one or under %s/; "
        "searcher.source_run says where to look",
        uuid, RUNDIR_DEFAULT_PARENT);
    return path;
}

static char *find_source(const json_t *searcher, const char *dir, struct error *err)
{
    const char *uuid = json_text_at(searcher, "source_checkpoint_uuid");
    int id = json_int_at(searcher, "source_trial_id");
    if (!id && access(uuid, F_OK) == 0)
        return xstrdup(uuid);
    if (json_at(searcher, "source_run"))
        return find_in_run(json_text_at(searcher, "source_run"), id, uuid, err);
    return find_nearby(dir, uuid, err);
}

/* By hard link where that works: checkpoints never change. */
static int take_file(const char *from, const char *to, const char *name, struct error *err)
{
    AUTO_FREE char *source = xformat("%s/%s", from, name);
    AUTO_FREE char *target = xformat("%s/%s", to, name);
    AUTO_FREE char *parent = xformat("%.*s", (int)(strrchr(target, '/') - target), target);
    if (file_make_dirs(parent, err) < 0)
        return -1;
    return link(source, target) == 0 ? 0 : file_copy(source, target, err);
}

static int take_copy(const char *from, const char *to, struct error *err)
{
    AUTO_FREE char *draft = xformat("%s.draft", to);
    json_auto_t *manifest = checkpoint_read_manifest(from, err);
    if (!manifest || file_remove_tree(draft, err) < 0)
        return -1;
    JSON_EACH(entry, json_at(manifest, "files"))
        if (take_file(from, draft, json_text_at(entry, "name"), err) < 0)
            return -1;
    if (take_file(from, draft, "manifest.json", err) < 0 || checkpoint_verify(draft, err) < 0)
        return -1;
    return rename(draft, to) < 0 ? error_sys(err, "cannot create %s", to)
                                 : file_sync_parent(to, err);
}

char *source_path(const struct experiment *experiment, const char *dir)
{
    bool has_source = json_at(experiment->config, "searcher.source_checkpoint_uuid") ||
                      json_at(experiment->config, "searcher.source_trial_id");
    return has_source ? xformat("%s/checkpoints/source", dir) : NULL;
}

int source_fetch(const struct experiment *experiment, const char *dir, struct error *err)
{
    AUTO_FREE char *copy = source_path(experiment, dir);
    if (!copy || access(copy, F_OK) == 0)
        return 0;
    AUTO_FREE char *path = find_source(json_at(experiment->config, "searcher"), dir, err);
    if (!path || take_copy(path, copy, err) < 0)
        return error_set(err, "cannot start from the searcher's source: %s", err->text);
    return 0;
}
