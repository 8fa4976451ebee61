#include "cli/commands.h"
#include "cli/options.h"
#include "config/emit.h"
#include "config/experiment.h"
#include "config/space.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <stdio.h>

/* NULL if the trial's values depend on a seed that only the run will pick. */
static json_t *known_values(const struct experiment *experiment)
{
    struct twister random;
    twister_seed(&random, (uint32_t)experiment->seed, 0);
    json_auto_t *values = space_sample(experiment->hyperparameters, &random);
    return experiment->seed >= 0 || random.drawn == 0 ? json_incref(values) : NULL;
}

static int print_json(const struct experiment *experiment, struct error *err)
{
    json_auto_t *config = experiment_public_config(experiment);
    json_object_set_new(config, "preview",
                        json_pack("{s:i, s:o?}", "trials", 1, "hparams", known_values(experiment)));
    AUTO_FREE char *text = json_to_text(config, JSON_INDENT(2));
    return text && puts(text) >= 0 ? 0 : error_sys(err, "cannot write the config");
}

/* As comments, so that the whole output is still a config. */
static void print_preview(const struct experiment *experiment)
{
    printf("\n# 1 trial");
    const char *unit;
    json_t *count;
    json_object_foreach(json_at(experiment->config, "searcher.max_length"), unit, count)
        printf(" (%s: %lld)", unit, (long long)json_integer_value(count));

    json_auto_t *values = known_values(experiment);
    AUTO_FREE char *text =
        json_object_size(values) ? json_to_text(values, JSON_ENSURE_ASCII) : NULL;
    if (text)
        printf(", with %s", say_defuse(text, false));
    else if (!values)
        printf(", with values drawn at the start; reproducibility.experiment_seed fixes them");
    printf("\n");
    if (!experiment->max_restarts_given)
        printf("# max_restarts is unset: a trial is restarted up to %d times, if it can resume\n",
               experiment->max_restarts);
}

static int print_yaml(const struct experiment *experiment, struct error *err)
{
    json_auto_t *config = experiment_public_config(experiment);
    /* Written out, the default would allow restarts of a program that cannot resume. */
    if (!experiment->max_restarts_given)
        json_object_set(config, "max_restarts", json_null());
    if (emit_yaml(stdout, config, err) < 0)
        return -1;
    print_preview(experiment);
    return 0;
}

int cmd_check(int argc, char **argv)
{
    bool as_json = false;
    AUTO_FREE const char **overrides = NULL;
    const struct cli_option options[] = {
        {"json", .help = "print JSON instead of YAML", .flag = &as_json},
        {"set", .argument = "KEY=VALUE", .help = "override a key of the config",
         .values = &overrides},
        {0},
    };
    struct error err;
    const char *path = options_parse(argc, argv, "check EXP.yaml", options, &err);
    struct experiment *experiment = path ? experiment_load(path, overrides, &err) : NULL;
    if (!experiment) {
        say("%s", err.text);
        return STATUS_USAGE;
    }

    int result = as_json ? print_json(experiment, &err) : print_yaml(experiment, &err);
    if (result == 0 && fflush(stdout) != 0)
        result = error_sys(&err, "cannot write the config");
    experiment_destroy(experiment);
    if (result < 0)
        say("%s", err.text);
    return result < 0 ? STATUS_FAILED : STATUS_DONE;
}
