/* dettrain checkpoints */
#include "cli/commands.h"
#include "cli/reading.h"
#include "store/checkpoint.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <stdio.h>
#include <string.h>

struct choices {
    bool best, latest, verify, json;
};

/* A program's own have no step but the number in their name. */
static void list_own(json_t *all, const struct trial *trial)
{
    static const char *const kinds[][2] = {
        {"aside", "set_aside"}, {"copies", "copy"}, {"matches", "own"}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        JSON_EACH(entry, json_at(trial->own, kinds[i][0])) {
            const char *name = basename(json_text_at(entry, json_at(entry, "of") ? "of" : "path"));
            const char *number = strpbrk(name, "0123456789");
            json_array_append_new(all,
                                  json_pack("{si so? sO sO sn ss}", "trial", trial->id, "step",
                                            number ? json_integer(strtoll(number, NULL, 10)) : NULL,
                                            "path", json_at(entry, "path"), "time",
                                            json_at(entry, "time"), "metric", "kind", kinds[i][1]));
        }
    }
}

static json_t *list_all(const struct run_view *view, bool with_damaged)
{
    json_t *all = json_array();
    for (int id = 1; id <= view->state->trial_count; id++) {
        list_own(all, state_trial(view->state, id));
        JSON_EACH(checkpoint, state_trial(view->state, id)->checkpoints) {
            AUTO_FREE char *path = checkpoint_path(view->dir, id, json_text_at(checkpoint, "name"));
            AUTO_FREE char *real = realpath(path, NULL);
            AUTO_FREE char *uuid =
                state_checkpoint_uuid(view->state, state_trial(view->state, id), checkpoint);
            if (with_damaged || !json_true_at(checkpoint, "damaged"))
                json_array_append_new(all, json_pack("{si sO? ss ss sO* sO? sO?}", "trial", id,
                                                     "step", json_at(checkpoint, "step"), "path",
                                                     real ? real : path, "uuid", uuid, "uploaded",
                                                     json_at(checkpoint, "uploaded"), "time",
                                                     json_at(checkpoint, "time"), "metric",
                                                     json_at(checkpoint, "metric")));
        }
    }
    return all;
}

static json_t *pick(const struct run_state *state, const json_t *all, bool best)
{
    json_t *chosen = NULL;
    JSON_EACH(checkpoint, all)
        if (!json_text_is(checkpoint, "kind", "set_aside") &&
            !json_text_is(checkpoint, "kind", "copy"))
            if (best ? state_is_better(state, json_double_at(checkpoint, "metric"),
                                       json_double_at(chosen, "metric"))
                     : !(json_double_at(checkpoint, "time") < json_double_at(chosen, "time")))
                chosen = checkpoint;
    return chosen;
}

static void print_row(const json_t *checkpoint)
{
    AUTO_FREE char *metric = json_at(checkpoint, "metric")
                                 ? xformat("%.6g", json_double_at(checkpoint, "metric"))
                                 : xstrdup("-");
    AUTO_FREE char *step =
        json_at(checkpoint, "step") ? json_to_text(json_at(checkpoint, "step"), 0) : xstrdup("-");
    printf("%5d  %9s  %12s  ", json_int_at(checkpoint, "trial"), step, metric);
    reading_print_text(json_text_at(checkpoint, "path"));
    if (json_at(checkpoint, "kind"))
        printf("  (%s)", json_text_at(checkpoint, "kind"));
    printf("%s\n", !json_at(checkpoint, "intact")       ? ""
                   : json_true_at(checkpoint, "intact") ? "  intact"
                                                        : "  DAMAGED");
}

static int verify(json_t *listed)
{
    int damaged = 0;
    JSON_EACH(checkpoint, listed) {
        if (json_at(checkpoint, "kind"))
            continue;
        struct error err;
        bool intact = checkpoint_verify(json_text_at(checkpoint, "path"), &err) == 0;
        json_object_set_new(checkpoint, "intact", json_boolean(intact));
        if (!intact)
            say("%s", err.text);
        damaged += !intact;
    }
    return damaged;
}

static int show(const struct run_view *view, const void *context, struct error *err)
{
    const struct choices *choices = context;
    bool one = choices->best || choices->latest;
    if (choices->best && choices->latest) {
        error_set(err, "give --best or --latest, not both");
        return STATUS_USAGE;
    }
    json_auto_t *all = list_all(view, choices->verify && !one);
    json_auto_t *listed =
        one ? json_pack("[O]", pick(view->state, all, choices->best)) : json_incref(all);
    if (!listed) {
        error_set(err, "%s has no checkpoint%s", view->dir,
                  json_array_size(all) ? " with a value of searcher.metric" : "");
        return STATUS_FAILED;
    }
    int damaged = choices->verify ? verify(listed) : 0;

    if (!one && !choices->json)
        printf("%5s  %9s  %12s  path\n", "trial", "step", "metric");
    JSON_EACH(checkpoint, listed) {
        if (choices->json)
            reading_print_json(json_incref(checkpoint), false);
        else if (one)
            puts(json_text_at(checkpoint, "path"));
        else
            print_row(checkpoint);
    }
    if (!damaged)
        return STATUS_DONE;
    error_set(err, "%d of %zu checkpoints did not pass", damaged, json_array_size(listed));
    return STATUS_FAILED;
}

int cmd_checkpoints(int argc, char **argv)
{
    struct choices choices = {0};
    const struct cli_option options[] = {
        {"best", 0, NULL, "print the path of the one with the best metric", .flag = &choices.best},
        {"latest", 0, NULL, "print the path of the newest", .flag = &choices.latest},
        {"verify", 0, NULL, "check their checksums", .flag = &choices.verify},
        {"json", 0, NULL, "print a line of JSON for each", .flag = &choices.json},
        {0},
    };
    return reading_run(argc, argv, "checkpoints DIR", options, show, &choices);
}
