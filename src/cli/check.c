#include "agent/patterns.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "config/emit.h"
#include "config/experiment.h"
#include "config/search.h"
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

/* {trials, training, unit, brackets: [[{length, trials}...]...]}: where trials are expected to end.
 */
static json_t *preview(const struct experiment *experiment)
{
    struct search_plan plan = search_plan(experiment->config);
    int rounds = json_at(experiment->config, "searcher.num_rounds")
                     ? json_int_at(experiment->config, "searcher.num_rounds")
                     : 1;
    double training =
        plan.bracket_count ? 0 : (double)plan.points * plan.repeats * rounds * (double)plan.length;
    json_t *brackets = json_array();
    for (const struct bracket *bracket = plan.brackets;
         bracket < plan.brackets + plan.bracket_count; bracket++) {
        json_t *rungs = json_array();
        for (int rung = 0; rung < bracket->rung_count; rung++) {
            int trials = search_expected_at(&plan, bracket, rung);
            training += trials * (double)bracket->rungs[rung];
            json_array_append_new(
                rungs,
                json_pack("{sI si}", "length", (json_int_t)bracket->rungs[rung], "trials", trials));
        }
        json_array_append_new(brackets, rungs);
    }
    return json_pack("{si sf ss? so}", "trials", plan.points * plan.repeats, "training", training,
                     "unit", plan.unit, "brackets", brackets);
}

static void print_search(const struct experiment *experiment)
{
    json_auto_t *plan = preview(experiment);
    AUTO_FREE char *unit = say_defuse(xstrdup(json_text_at(plan, "unit")), false);
    printf("\n# %d trials", json_int_at(plan, "trials"));
    if (json_at(experiment->config, "searcher.num_rounds"))
        printf(" at a time, for %d rounds", json_int_at(experiment->config, "searcher.num_rounds"));
    if (json_double_at(plan, "training") > 0)
        printf(", training %.0f %s in all", json_double_at(plan, "training"), unit);
    JSON_EACH(rungs, json_at(plan, "brackets")) {
        printf("\n# bracket %zu:", rungs_index + 1);
        JSON_EACH(rung, rungs)
            printf("%s %d to end at %lld", rung_index ? "," : "", json_int_at(rung, "trials"),
                   (long long)json_int64_at(rung, "length"));
    }
    printf("\n");
}

static void print_match(void *count, json_t *report)
{
    AUTO_FREE char *text = json_to_text(report, JSON_ENSURE_ASCII);
    puts(text);
    ++*(int *)count;
}

static void print_policy(void *count, const json_t *policy)
{
    json_auto_t *match = json_pack("{sO}", "log_policy", json_at(policy, "name"));
    print_match(count, match);
}

static int print_matches(const struct experiment *experiment, const char *path, struct error *err)
{
    FILE *log = fopen(path, "re");
    if (!log)
        return error_sys(err, "cannot read %s", path);
    int count = 0;
    struct patterns *patterns = patterns_create(experiment);
    struct scanner *scanner =
        scanner_create(patterns, &(struct scanner_hooks){print_policy, print_match, &count});
    char bytes[BUFSIZ];
    for (size_t size; (size = fread(bytes, 1, sizeof bytes, log)) > 0;)
        scanner_feed(scanner, STDOUT_FILENO, bytes, size);
    scanner_destroy(scanner);
    patterns_destroy(patterns);
    int result = ferror(log) ? error_sys(err, "cannot read %s", path)
                 : count     ? 0
                             : error_set(err, "no pattern matches a number in %s", path);
    fclose(log);
    return result;
}

static int print_json(const struct experiment *experiment, struct error *err)
{
    json_auto_t *config = experiment_public_config(experiment);
    json_object_set_new(config, "preview",
                        experiment->is_search ? preview(experiment)
                                              : json_pack("{s:i, s:o?}", "trials", 1, "hparams",
                                                          known_values(experiment)));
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
    (experiment->is_search ? print_search : print_preview)(experiment);
    return 0;
}

int cmd_check(int argc, char **argv)
{
    bool as_json = false;
    const char *log = NULL;
    AUTO_FREE const char **overrides = NULL;
    const struct cli_option options[] = {
        {"json", .help = "print JSON instead of YAML", .flag = &as_json},
        {"log", .argument = "FILE", .help = "show what the patterns would match in this output",
         .value = &log},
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

    int result = log       ? print_matches(experiment, log, &err)
                 : as_json ? print_json(experiment, &err)
                           : print_yaml(experiment, &err);
    if (result == 0 && fflush(stdout) != 0)
        result = error_sys(&err, "cannot write the config");
    experiment_destroy(experiment);
    if (result < 0)
        say("%s", err.text);
    return result < 0 ? STATUS_FAILED : STATUS_DONE;
}
