#include "scenario.h"

#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

struct scenario scenario;

static void clear(void *context)
{
    (void)context;
    experiment_destroy(scenario.experiment);
}

static void choose_cluster(const struct settings *settings)
{
    scenario.nodes = settings->nodes ? settings->nodes : pick(one_in(8) ? 1 : 2, 5);
    scenario.slots_per_node = settings->slots ? settings->slots : pick(1, 2);
    /* Only in a long timeout does the pulse reach its slowest. */
    scenario.timeout_s = one_in(16) ? 60 : 4;
    scenario.net_latency_s = scenario.timeout_s / (one_in(2) ? 200 : 4000);
    scenario.disk_latency_s = one_in(2) ? 0.02 : 0.001;
    scenario.write_s = scenario.timeout_s / (one_in(2) ? 4 : 100);
}

static void choose_program(void)
{
    scenario.steps = pick(4, 11);
    scenario.step_s = scenario.timeout_s / (1 << pick(1, 5));
    scenario.validate_every = pick(2, 5);
    scenario.save_every = one_in(8) ? 0 : pick(1, 4);
    scenario.gathers = one_in(4);
    scenario.notices_loss = one_in(2);
}

/* Takes `setting`, which is KEY=VALUE. */
static void add(json_t *overrides, json_t *setting)
{
    trace(NULL, "%s", json_string_value(setting));
    json_array_append_new(overrides, setting);
}

static void choose_searcher(json_t *overrides)
{
    static const struct {
        const char *settings;
        int trials;
        bool needs_saves;
    } searchers[] = {
        {"name: single", 1, false},
        {"name: random, max_trials: 3", 3, false},
        {"name: random, max_trials: 3, sampler: tpe", 3, false},
        {"name: grid", 2, false},
        {"name: async_halving, max_trials: 4, num_rungs: 2, divisor: 2", 4, false},
        {"name: async_halving, max_trials: 4, num_rungs: 2, divisor: 2, stop_once: false", 4, true},
        {"name: adaptive_asha, max_trials: 4, max_rungs: 2, divisor: 2", 4, false},
        {"name: pbt, population_size: 2, num_rounds: 2, length_per_round: 3, replace_function: "
         "{truncate_fraction: 0.5}",
         2, true},
    };
    int chosen = one_in(3) ? 0 : pick(1, (int)COUNT_OF(searchers) - 1);
    scenario.trials = searchers[chosen].trials;
    scenario.save_every += searchers[chosen].needs_saves && !scenario.save_every;
    add(overrides, json_sprintf("searcher={%s}", searchers[chosen].settings));
    if (!strstr(searchers[chosen].settings, "length_per_round"))
        add(overrides, json_sprintf("searcher.max_length=%d", scenario.steps));
    if (chosen)
        add(overrides,
            json_string("hyperparameters.x={type: double, minval: 0, maxval: 1, count: 2}"));
}

static void choose_resources(json_t *overrides)
{
    int slots = scenario.nodes * scenario.slots_per_node;
    int most = one_in(3) ? slots : pick(1, (slots + 1) / 2);
    bool elastic = !scenario.only_leader_fails && one_in(2);
    scenario.least_slots = elastic ? pick(1, most) : most;
    if (most < slots || scenario.trials > 1 || one_in(2))
        add(overrides, json_sprintf("resources.slots_per_trial=%d", most));
    if (elastic)
        add(overrides, json_sprintf("resources.min_slots=%d", scenario.least_slots));
}

static void choose_experiment(void)
{
    json_auto_t *overrides = json_pack("[ss]", "command=train", "max_restarts=100");
    add(overrides,
        json_sprintf("timeouts={node: %g, rendezvous: %g, shutdown: %g}", scenario.timeout_s,
                     3 * scenario.timeout_s, 3 * scenario.timeout_s));
    choose_searcher(overrides);
    choose_resources(overrides);
    const char **texts = allocate((json_array_size(overrides) + 1) * sizeof *texts, NULL);
    JSON_EACH(setting, overrides)
        texts[setting_index] = json_string_value(setting);
    struct error err;
    scenario.experiment = experiment_load("/dev/null", texts, &err);
    REQUIRE(scenario.experiment, "%s", err.text);
    allocate(0, clear);
}

void scenario_choose(const struct settings *settings)
{
    scenario = (struct scenario){.lie = settings->lie, .only_leader_fails = one_in(6)};
    scenario.faults = scenario.only_leader_fails ? 1 : pick(1, 6);
    choose_cluster(settings);
    choose_program();
    choose_experiment();
    trace(NULL, "%d nodes of %d slots, %d steps of %g s, saving every %d", scenario.nodes,
          scenario.slots_per_node, scenario.steps, scenario.step_s, scenario.save_every);
}

double scenario_length_s(void)
{
    return scenario.trials * scenario.steps * scenario.step_s;
}

double scenario_metric(int trial, int step)
{
    return (trial * 7 + step * 5) % 13 + 1;
}
