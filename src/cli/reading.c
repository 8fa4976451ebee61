#include "cli/reading.h"
#include "agent/liveness.h"

#include "store/journal.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <stdio.h>

static int open_view(const char *path, struct run_view *view, struct error *err)
{
    view->dir = realpath(path, NULL);
    if (!view->dir || access(view->dir, X_OK) < 0 || !rundir_holds_run(view->dir)) {
        if (view->dir && errno != EACCES)
            error_set(err, "%s is not a run directory", path);
        else
            error_sys(err, "cannot read %s", path);
        return STATUS_USAGE;
    }
    struct journal_tip tip;
    if (journal_read(view->dir, state_apply, view->state, &tip, err) < 0)
        return STATUS_FAILED;
    view->header = tip.header;
    return STATUS_DONE;
}

static void close_view(struct run_view *view)
{
    state_destroy(view->state);
    json_decref(view->header);
    free(view->dir);
}

int reading_run(int argc, char **argv, const char *usage, const struct cli_option *options,
                int (*show)(const struct run_view *view, const void *choices, struct error *err),
                const void *choices)
{
    struct error err;
    struct run_view view = {.state = state_create()};
    const char *path = options_parse(argc, argv, usage, options, &err);
    int status = path ? open_view(path, &view, &err) : STATUS_USAGE;
    if (status == STATUS_DONE)
        status = show(&view, choices, &err);
    if (status != STATUS_DONE && *err.text) {
        fflush(stdout);
        say("%s", err.text);
    }
    close_view(&view);
    return status;
}

bool reading_is_live(const char *dir)
{
    struct run_view view = {.state = state_create()};
    bool live = open_view(dir, &view, NULL) == STATUS_DONE && view.header &&
                !liveness_has_ended(view.state, view.header) &&
                liveness_guess(dir, view.header, NULL);
    close_view(&view);
    return live;
}

void reading_print_json(json_t *value, bool indented)
{
    AUTO_FREE char *text = json_to_text(value, indented ? JSON_INDENT(2) : 0);
    puts(text ? text : "null");
    json_decref(value);
}

void reading_print_text(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    fputs(say_defuse(copy, false), stdout);
}
