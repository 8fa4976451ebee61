/* dettrain EXP.yaml */
#include "agent/agent.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/say.h"

#include <string.h>

static char *quote_command(int argc, char **argv)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
    char *line = xstrdup("dettrain");
    for (int i = 1; i < argc; i++) {
        const char *quote = *argv[i] && !argv[i][strspn(argv[i], plain)] ? "" : "'";
        xappend(&line, " %s", quote);
        for (const char *at = argv[i]; *at;) {
            int length = (int)strcspn(at, "'");
            xappend(&line, "%.*s%s", length, at, at[length] ? "'\\''" : "");
            at += length + (at[length] != '\0');
        }
        xappend(&line, "%s", quote);
    }
    return line;
}

static const char **with_test_overrides(const char **overrides)
{
    static const char *const extra[] = {"resources.slots_per_node=1", "resources.slots_per_trial=1",
                                        "resources.cpus_per_slot=null", "max_restarts=0", NULL};
    size_t count = 0;
    while (overrides[count])
        count++;
    overrides = xreallocarray(overrides, count + COUNT_OF(extra), sizeof *overrides);
    memcpy(overrides + count, extra, sizeof extra);
    return overrides;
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
    options.experiment = experiment;
    options.problem = err.text;
    int status = options.test ? run_test(&options) : agent_run(&options);
    experiment_destroy(experiment);
    return status;
}
