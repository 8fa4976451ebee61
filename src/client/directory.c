/* Saves whose files the worker writes itself, into the checkpoint's draft. */
#include "client/client.h"

#include "util/file.h"
#include "util/json.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

void directory_clear(struct dettrain *run)
{
    if (run->draft && run->socket < 0)
        file_remove_tree(run->draft, NULL);
    free(run->draft);
    run->draft = NULL;
}

/* Without an agent nothing is kept, but the program still needs somewhere to write. */
static int open_scratch(struct dettrain *run)
{
    const char *temporary = getenv("TMPDIR");
    char *path;
    if (asprintf(&path, "%s/dettrain-XXXXXX", temporary && *temporary ? temporary : "/tmp") < 0)
        return dettrain_set_error("out of memory");
    if (mkdtemp(path)) {
        run->draft = path;
        return 0;
    }
    error_sys(client_error(), "cannot make %s", path);
    free(path);
    return -1;
}

static int make_draft(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
    if (mkdir(path, 0777) < 0 && errno != EEXIST)
        return error_sys(client_error(), "cannot create %s", path);
    return 0;
}

int directory_open_draft(struct dettrain *run, int64_t step)
{
    directory_clear(run);
    run->draft_step = step;
    if (run->socket < 0)
        return open_scratch(run);
    struct frame reply;
    if (client_ask(run, json_pack("{ss sI}", "type", "draft", "step", (json_int_t)step), "drafted",
                   &reply) < 0)
        return -1;
    run->has_saved = true;
    run->draft = strdup(json_text_at(reply.head, "path"));
    frame_clear(&reply);
    if (!run->draft)
        return dettrain_set_error("out of memory");
    if (make_draft(run->draft) == 0)
        return 0;
    directory_clear(run);
    return -1;
}

int directory_hand_over(struct dettrain *run, int flags, json_t *files)
{
    json_t *head =
        json_pack("{ss sI sb sb sb so* so*}", "type", "save", "step", (json_int_t)run->draft_step,
                  "keep", flags & DETTRAIN_SAVE_KEEP, "drafted", true, "directory", !files, "files",
                  files, "iterations", report_iterations(run));
    directory_clear(run);
    return client_send(run, head, NULL, 0, -1);
}

const char *dettrain_directory_begin(struct dettrain *run, int64_t step)
{
    if (step < 0) {
        dettrain_set_error("cannot save at the negative step %lld", (long long)step);
        return NULL;
    }
    return gpu_finish(run) < 0 || directory_open_draft(run, step) < 0 ? NULL : run->draft;
}

int dettrain_directory_commit(struct dettrain *run, int flags)
{
    if (!run->draft)
        return dettrain_set_error("no directory has been begun");
    restore_clear(run);
    return directory_hand_over(run, flags, NULL);
}
