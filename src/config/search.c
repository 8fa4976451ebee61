#include "config/search.h"

#include "config/axes.h"
#include "config/words.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <string.h>

enum { DEFAULT_DIVISOR = 4, DEFAULT_MAX_RUNGS = 5 };

#define HALVING_KEYS                                                                               \
    "max_trials max_concurrent_trials sampler divisor stop_once time_metric max_time max_length"

static const char COMMON_KEYS[] = "name metric smaller_is_better score time_budget "
                                  "source_checkpoint_uuid source_trial_id source_run";

static const struct {
    const char *name, *required, *keys;
} SEARCHERS[] = {
    {"single", "", "max_length"},
    {"random", "max_trials", "max_trials max_concurrent_trials sampler repeats max_length"},
    {"grid", "", "max_concurrent_trials repeats max_length"},
    {"async_halving", "max_trials num_rungs", HALVING_KEYS " num_rungs"},
    {"adaptive_asha", "max_trials", HALVING_KEYS " mode max_rungs bracket_rungs"},
    {"pbt", "population_size num_rounds length_per_round",
     "population_size num_rounds length_per_round max_concurrent_trials replace_function "
     "explore_function"},
};

json_t *kind_divisor(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    return json_number_value(field->value) > 1 ? json_incref(field->value)
                                               : field_expect(field, err, "a number above 1");
}

/* Up to key->max, in percent. */
json_t *kind_fraction(const struct key *key, const struct field *field, struct error *err)
{
    double value = json_is_number(field->value) ? json_number_value(field->value) : -1;
    double most = (double)key->max / 100;
    return value >= 0 && value <= most ? json_real(value)
                                       : field_expect(field, err, "a number from 0 to %g", most);
}

json_t *kind_rung_counts(const struct key *key, const struct field *field, struct error *err)
{
    if (!json_is_array(field->value) || json_array_size(field->value) > RUNGS_MAX)
        return field_expect(field, err, "a list of at most %d numbers", RUNGS_MAX);
    json_auto_t *counts = json_array();
    for (size_t i = 0; i < json_array_size(field->value); i++) {
        struct field item = field_item(field, i);
        if (json_array_append_new(counts, kind_integer(key, &item, err)) < 0)
            return NULL;
    }
    return json_incref(counts);
}

static bool is_set(const json_t *value)
{
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member)
        if (is_set(member))
            return true;
    return value && !json_is_null(value) && !json_is_object(value);
}

static int check_keys(const struct field *field, const json_t *searcher, struct error *err)
{
    size_t row = 0;
    while (!json_text_is(searcher, "name", SEARCHERS[row].name))
        row++;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)searcher, key, value) {
        struct field member = field_member(field, key);
        if (is_set(value) && !words_have(COMMON_KEYS, key) && !words_have(SEARCHERS[row].keys, key))
            field_refuse(&member, err, "does not go with the searcher %s", SEARCHERS[row].name);
        else if (!is_set(value) && words_have(SEARCHERS[row].required, key))
            field_refuse(field, err, "needs %s", key);
        else
            continue;
        return -1;
    }
    bool has_time = json_at(searcher, "max_time");
    if (strstr(SEARCHERS[row].keys, "max_time") &&
        (has_time != !!json_at(searcher, "time_metric") ||
         (!has_time && !json_at(searcher, "max_length")))) {
        field_refuse(field, err, "needs either max_length, or time_metric and max_time");
        return -1;
    }
    return 0;
}

static double grid_size(const json_t *config, const json_t **uncounted)
{
    json_auto_t *axes = axes_list(json_at(config, "hyperparameters"));
    double points = 1;
    JSON_EACH(axis, axes) {
        points *= (double)axis_point_count(axis);
        if (uncounted && !*uncounted && axis_point_count(axis) == 0)
            *uncounted = json_incref(json_at(axis, "path"));
    }
    return points;
}

static int check_grid(const struct field *root, const json_t *config, struct error *err)
{
    json_auto_t *path = NULL;
    double points = grid_size(config, (const json_t **)&path);
    AUTO_FREE struct field *fields = xcalloc(json_array_size(path) + 1, sizeof *fields);
    fields[0] = field_member(root, "hyperparameters");
    JSON_EACH(name, path)
        fields[name_index + 1] = field_member(&fields[name_index], json_string_value(name));
    if (path)
        field_refuse(&fields[json_array_size(path)], err,
                     "needs a count, the number of its points in the grid");
    else if (points > TRIALS_MAX)
        field_refuse(&fields[0], err, "make a grid of %g points; the limit is %d", points,
                     TRIALS_MAX);
    return path || points > TRIALS_MAX ? -1 : 0;
}

int search_check(const struct field *root, const json_t *config, struct error *err)
{
    struct field searcher = field_member(root, "searcher");
    if (check_keys(&searcher, json_at(config, "searcher"), err) < 0 ||
        (json_text_is(config, "searcher.name", "grid") && check_grid(root, config, err) < 0))
        return -1;
    struct search_plan plan = search_plan(config);
    if ((double)plan.points * plan.repeats <= TRIALS_MAX)
        return 0;
    field_refuse(&searcher, err, "makes more than %d trials", TRIALS_MAX);
    return -1;
}

/* The most rungs that `limit` allows. A power that is exact must not fall short by rounding. */
static int rungs_within(double limit, double divisor)
{
    return (int)fmin(floor(log(limit) / log(divisor) + 1e-9) + 1, RUNGS_MAX);
}

static void choose_brackets(struct search_plan *plan, const json_t *searcher)
{
    bool wanted[RUNGS_MAX + 1] = {false};
    int most =
        json_at(searcher, "max_rungs") ? json_int_at(searcher, "max_rungs") : DEFAULT_MAX_RUNGS;
    most = (int)fmin(most, rungs_within(fmin((double)plan->length, plan->points), plan->divisor));
    int fewest = json_text_is(searcher, "mode", "aggressive")     ? most
                 : json_text_is(searcher, "mode", "conservative") ? 1
                                                                  : (most - 1) / 2 + 1;
    if (json_at(searcher, "num_rungs"))
        most = fewest = json_int_at(searcher, "num_rungs");
    const json_t *listed = json_at(searcher, "bracket_rungs");
    for (int count = fewest; count <= most && !json_array_size(listed); count++)
        wanted[count] = true;
    JSON_EACH(count, listed)
        wanted[json_integer_value(count)] = true;

    for (int count = RUNGS_MAX; count > 0; count--) {
        if (!wanted[count])
            continue;
        struct bracket *bracket = &plan->brackets[plan->bracket_count++];
        bracket->rung_count = count;
        for (int i = 0; i < count; i++)
            bracket->rungs[i] =
                (int64_t)fmax(1, floor((double)plan->length / pow(plan->divisor, count - 1 - i)));
    }
}

static double weight_of(const struct search_plan *plan, int index)
{
    int rungs = plan->brackets[index].rung_count;
    return pow(plan->divisor, rungs - 1) / rungs;
}

static void share_trials(struct search_plan *plan)
{
    double total = 0;
    for (int i = 0; i < plan->bracket_count; i++)
        total += weight_of(plan, i);
    int given = 0;
    for (int i = 0; i < plan->bracket_count; i++)
        given += plan->brackets[i].trials =
            (int)fmax(1, floor(weight_of(plan, i) / total * plan->points));
    if (given < plan->points)
        plan->brackets[0].trials += plan->points - given;
    else
        plan->points = given;
}

static void share_concurrency(struct search_plan *plan, const json_t *searcher)
{
    int count = plan->bracket_count;
    int limit = (int)fmax(plan->concurrency, count);
    double each = json_at(searcher, "num_rungs")
                      ? fmin(pow(plan->divisor, plan->brackets[0].rung_count - 1), plan->points)
                      : fmax(plan->brackets[count - 1].trials, floor(plan->divisor));
    for (int i = 0; i < count && json_at(searcher, "max_concurrent_trials"); i++)
        plan->brackets[i].concurrency =
            plan->concurrency ? limit / count + (i < limit % count) : (int)each;
}

struct search_plan search_plan(const json_t *config)
{
    const json_t *searcher = json_at(config, "searcher");
    json_t *length = json_at(searcher, json_at(searcher, "length_per_round") ? "length_per_round"
                                                                             : "max_length");
    struct search_plan plan = {
        .points = json_int_at(searcher, json_at(searcher, "population_size") ? "population_size"
                                                                             : "max_trials"),
        .repeats = json_at(searcher, "repeats") ? json_int_at(searcher, "repeats") : 1,
        .concurrency = json_int_at(searcher, "max_concurrent_trials"),
        .unit = json_at(searcher, "max_time") ? json_text_at(searcher, "time_metric")
                                              : json_object_iter_key(json_object_iter(length)),
        .divisor =
            json_at(searcher, "divisor") ? json_double_at(searcher, "divisor") : DEFAULT_DIVISOR,
    };
    plan.length = json_at(searcher, "max_time") ? json_int64_at(searcher, "max_time")
                  : plan.unit                   ? json_int64_at(length, plan.unit)
                                                : 0;
    if (json_text_is(searcher, "name", "single"))
        plan.points = 1;
    if (json_text_is(searcher, "name", "grid"))
        plan.points = (int)grid_size(config, NULL);
    if (words_have("async_halving adaptive_asha", json_text_at(searcher, "name"))) {
        choose_brackets(&plan, searcher);
        share_trials(&plan);
        share_concurrency(&plan, searcher);
    }
    return plan;
}

int search_expected_at(const struct search_plan *plan, const struct bracket *bracket, int rung)
{
    int reaching = bracket->trials;
    for (int i = 0; i < rung; i++)
        reaching = (int)fmax(1, floor(reaching / plan->divisor));
    return reaching -
           (rung + 1 < bracket->rung_count ? (int)fmax(1, floor(reaching / plan->divisor)) : 0);
}
