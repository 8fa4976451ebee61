/* dettrain EXP.yaml */
#include "agent/agent.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "config/keys.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"
#include "util/say.h"

#include <string.h>

/* What --set gives to keys that can hold secrets is left out. */
static char *concealed(const char *argument)
{
    const char *setting =
        strncmp(argument, "--set=", strlen("--set=")) == 0 ? argument + strlen("--set=") : argument;
    const char *equals = strchr(setting, '=');
    AUTO_FREE char *path = xformat("%.*s", equals ? (int)(equals - setting) : 0, setting);
    return equals && key_may_be_secret(path + (*path == '+'))
               ? xformat("%.*s=...", (int)(equals - argument), argument)
               : xstrdup(argument);
}

static char *quote_command(int argc, char **argv)
{
    AUTO_FREE char **words = xcalloc((size_t)argc, sizeof *words);
    for (int i = 1; i < argc; i++)
        words[i - 1] = concealed(argv[i]);
    char *line = options_quote(words);
    for (char **word = words; *word; word++)
        free(*word);
    return line;
}

static const char **with_test_overrides(const char **overrides)
{
    static const char *const extra[] = {"resources.min_slots=null",
                                        "resources.slots_per_node=1",
                                        "resources.slots_per_trial=1",
                                        "resources.cpus_per_slot=null",
                                        "max_restarts=0",
                                        "checkpoint_storage=null",
                                        NULL};
    size_t count = 0;
    while (overrides[count])
        count++;
    overrides = xreallocarray(overrides, count + COUNT_OF(extra), sizeof *overrides);
    memcpy(overrides + count, extra, sizeof extra);
    return overrides;
}

/* Takes `search`. */
static struct experiment *first_trial_of(struct experiment *search)
{
    json_auto_t *config = json_copy(search->config);
    const json_t *searcher = json_at(config, "searcher");
    json_t *length = json_at(searcher, json_at(searcher, "length_per_round") ? "length_per_round"
                                                                             : "max_length");
    json_object_set_new(config, "searcher",
                        json_pack("{sO sO sO?}", "metric", json_at(searcher, "metric"),
                                  "smaller_is_better", json_at(searcher, "smaller_is_better"),
                                  "max_length", length));
    experiment_destroy(search);
    return experiment_from_config(config, NULL);
}

/* Alone, and in a directory of its own, so that no real run can be touched. */
static int run_test(struct agent_options *options)
{
    if (options->launch.task > 0)
        return STATUS_DONE;
    options->launch = (struct launch){.tasks = 1};
    const char *parent = getenv("TMPDIR");
    AUTO_FREE char *dir = xformat("%s/dettrain-test-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(dir)) {
        say("cannot create %s: %s", dir, strerror(errno));
        return STATUS_FAILED;
    }
    options->output_dir = dir;
    int status = agent_run(options);
    options->output_dir = NULL;
    file_remove_tree(dir, NULL);
    return status;
}

int cmd_run(int argc, char **argv)
{
    AUTO_FREE char *command = quote_command(argc, argv);
    struct agent_options options = {.command = command};
    struct error err;
    if (launch_detect(&options.launch, &err) < 0) {
        say("%s", err.text);
        return STATUS_USAGE;
    }

    AUTO_FREE const char **overrides = NULL;
    const struct cli_option table[] = {
        {"output", 'o', "DIR", "the run directory; a run that is there continues",
         .value = &options.output_dir},
        {"set", 0, "KEY=VALUE", "change a key of the config", .values = &overrides},
        {"accept-changes", 0, NULL, "continue a run although its config has changed",
         .flag = &options.accept_changes},
        {"test", 0, NULL, "do one short round on one local slot, and keep nothing",
         .flag = &options.test},
        {0},
    };
    const char *path = options_parse(argc, argv, "EXP.yaml", table, &err);
    if (options.test)
        overrides = with_test_overrides(overrides);
    struct experiment *experiment = path ? experiment_load(path, overrides, &err) : NULL;
    if (options.test && experiment && experiment->is_search)
        experiment = first_trial_of(experiment);
    options.experiment = experiment;
    options.problem = err.text;
    int status = options.test ? run_test(&options) : agent_run(&options);
    experiment_destroy(experiment);
    return status;
}
