#include "config_support.h"

#include <signal.h>
#include <string.h>

START_TEST(a_command_is_enough)
{
    AUTO_EXPERIMENT struct experiment *experiment = accepted("command: train", NULL);
    ck_assert_str_eq(experiment->name, "exp");
    ck_assert_int_eq(experiment->seed, -1);
    ck_assert(!experiment->resumes_itself && !experiment->max_restarts_given);
    ck_assert_int_eq(experiment->max_restarts, 5);
    ck_assert_int_eq(experiment->stop_signal, SIGTERM);
    ck_assert_str_eq(experiment->searcher.name, "single");
    ck_assert_str_eq(experiment->searcher.metric, "validation_loss");
    ck_assert(experiment->searcher.smaller_is_better);
    ck_assert_int_eq(experiment->resources.slots_per_trial, 0);
    assert_json(experiment->hyperparameters, "{}");
}

START_TEST(every_member_survives_the_way_to_another_agent)
{
    AUTO_EXPERIMENT struct experiment *loaded = accepted(
        "{command: a, name: n, resume: self, stop_signal: SIGUSR1, hyperparameters: {x: 1},\n"
        "reproducibility: {experiment_seed: 4294967295}, searcher: {smaller_is_better: false},\n"
        "resources: {slots_per_node: 2, slots_per_trial: 3, cpus_per_slot: 4, interfaces: ib0},\n"
        "checkpoint_storage: {save_trial_latest: 6, save_trial_best: 7, save_experiment_best: 8},\n"
        "timeouts: {rendezvous: 1, node: 2, shutdown: 3, collective: 0.5}}",
        _i ? OVERRIDES("max_restarts=5") : NULL);
    AUTO_FREE char *sent = json_to_text(loaded->config, 0);
    json_auto_t *received = json_loads(sent, 0, NULL);
    AUTO_EXPERIMENT struct experiment *copy = experiment_from_config(received, NULL);
    ck_assert(copy && json_equal(copy->config, loaded->config));
    ck_assert_int_eq(copy->max_restarts_given, _i);
    ck_assert_str_eq(copy->name, "n");
    ck_assert(copy->resumes_itself && !copy->searcher.smaller_is_better);
    ck_assert(copy->stop_signal == SIGUSR1 && copy->seed == UINT32_MAX);
    ck_assert(copy->resources.slots_per_node == 2 && copy->resources.slots_per_trial == 3 &&
              copy->resources.cpus_per_slot == 4);
    assert_json(copy->resources.interfaces, "['ib0']");
    ck_assert(copy->keep.trial_latest == 6 && copy->keep.trial_best == 7 &&
              copy->keep.experiment_best == 8);
    ck_assert(copy->timeouts.rendezvous_s == 1 && copy->timeouts.node_s == 2 &&
              copy->timeouts.shutdown_s == 3 && copy->timeouts.collective_s == 0.5);

    struct error err;
    json_object_set_new(received, "scheduling_unit", json_integer(0));
    ck_assert_ptr_null(experiment_from_config(received, &err));
    assert_holds(err.text, "scheduling_unit must be");
}

static const char base[] = "command: a\n"
                           "data: {train: &t {file: x}, validation: *t}\n"
                           "hyperparameters:\n"
                           "  hidden: [8]\n"
                           "  lr: {type: double, minval: 0, maxval: 1}\n"
                           "  adam.beta1: 0.9\n"
                           "searcher: {max_length: {batches: 100}}\n"
                           "environment: {environment_variables: [A=1]}\n"
                           "reproducibility: {experiment_seed: 1}\n";

static const struct {
    const char *override, *path, *json;
} settings[] = {
    {"name=3.10", "name", "'3.10'"},
    {"description=try #2: *more*", "description", "'try #2: *more*'"},
    {"labels=[a, 2024]", "labels", "['a', '2024']"},
    {"command=true", "command", "'true'"},
    {"command=[a, 010, 1e-4, True, ~]", "command", "['a', '010', '1e-4', 'True', '~']"},
    {"stop_signal=sigint", "stop_signal", "'INT'"},
    {"stop_signal=9", "stop_signal", "'KILL'"},
    {"timeouts.node=1.5h", "timeouts.node", "5400"},
    {"timeouts.node=250 ms", "timeouts.node", "0.25"},
    {"timeouts=", "timeouts.node", "60"},
    {"resources.interfaces=[10.0.0.0/8, 'fd00::/64']", "resources.interfaces",
     "['10.0.0.0/8', 'fd00::/64']"},
    {"searcher.max_length=1e5", "searcher.max_length", "{'batches': 100000}"},
    {"searcher.max_length.epochs=1", "searcher.max_length", "{'epochs': 1}"},
    {"searcher.max_length=", "searcher.max_length", "null"},
    {"data.train.file='1'", "data", "{'train': {'file': '1'}, 'validation': {'file': 'x'}}"},
    {"hyperparameters.hidden=[64,64]", "hyperparameters.hidden.val", "[64, 64]"},
    {"hyperparameters.lr=1e-3", "hyperparameters.lr", "{'type': 'const', 'val': 0.001}"},
    {"hyperparameters.lr.maxval=2", "hyperparameters.lr.maxval", "2.0"},
    {"hyperparameters.adam.beta1=0", "hyperparameters.adam", "null"},
    {"hyperparameters.new.depth=2", "hyperparameters.new.depth.val", "2"},
    {"+hyperparameters.hidden2=2", "hyperparameters.hidden2.val", "2"},
    {"environment.environment_variables.B=[x", "environment.environment_variables",
     "['A=1', 'B=[x']"},
    {"environment.environment_variables={B: 010, C: , D: true}",
     "environment.environment_variables", "['B=010', 'C=', 'D=true']"},
};

START_TEST(settings_are_resolved)
{
    AUTO_EXPERIMENT struct experiment *experiment =
        accepted(base, OVERRIDES(settings[_i].override));
    assert_json(json_at(experiment->config, settings[_i].path), settings[_i].json);
}

static const struct {
    const char *yaml, *message;
} mistakes[] = {
    {"comand: a", "exp.yaml:1: comand is an unknown key; did you mean command?"},
    {"Max-Restarts: 1", "did you mean max_restarts?"},
    {"\nmax_length:\n  epochs: 1", ":2: max_length is an unknown key; did you mean searcher.max_"},
    {"seed: 1", "did you mean reproducibility.experiment_seed?"},
    {"epochs: 1", "did you mean searcher.max_length.epochs?"},
    {"searcher:\n  max_restarts: 1", ":2: searcher.max_restarts is an unknown key; did you mean "
                                     "max_restarts, at the top level?"},
    {"searcher:\n  nmae: single", "did you mean searcher.name?"},
    {"searcher.metric: a", "write it as a map within a map"},
    {"timeouts: {xyz: 1}", "the keys here are rendezvous, node, hang, exit_barrier, shutdown"},
    {"data: &a\n  nodes: 1\ntimeouts:\n  <<: *a", ":2: timeouts.nodes is an unknown key"},
    {"searcher: single", ":1: searcher must be a map with keys such as name, metric"},
    {"searcher: {name: best}", "searcher.name must be one of single, random"},
    {"searcher: {smaller_is_better: no}", "must be true or false, not the text \"no\""},
    {"searcher: {max_length: 0}", "must be an integer of at least 1, not 0"},
    {"searcher: {max_length: {epoch: 1}}", "did you mean epochs?"},
    {"searcher: {max_length: {epochs: 1, batches: 1}}", "needs exactly one of"},
    {"min_validation_period: 5", "must be {batches: N}, {records: N} or {epochs: N}, not 5"},
    {"max_restarts: 1.5", "must be an integer of at least 0, not 1.5"},
    {"max_restarts: '3'", "not the text \"3\""},
    {"reproducibility: {experiment_seed: 4294967296}", "must be at most 4294967295"},
    {"checkpoint_policy: [all]", "must be one of best, all, none, not a list"},
    {"timeouts: {node: 0s}", "a time above zero"},
    {"timeouts: {node: 10:00}", "such as 90s"},
    {"stop_signal: STOP", "must be one of TERM, INT"},
    {"resources:\n  interfaces:\n  - ib0\n  - 10.0.0.0/33", ":4: resources.interfaces[1] must be"},
    {"command: []", "command must not be empty"},
    {"command: ' '", "command must not be empty"},
    {"command: [a, [b]]", "command[1] must be text, not a list"},
    {"command: a\nwrapper: nice -n 5", ":2: wrapper must be a list"},
    {"data: [a]", "data must be a map"},
};

START_TEST(mistakes_are_explained)
{
    assert_holds(refusal(mistakes[_i].yaml, NULL).text, mistakes[_i].message);
}

static const struct {
    const char *override, *message;
} bad_overrides[] = {
    {"name", "--set name: needs the form KEY=VALUE"},
    {"data..x=1", "--set data..x: needs the form KEY=VALUE"},
    {"name=\xff", "--set name: not UTF-8"},
    {"labels=[a", "--set labels: not valid YAML"},
    {"max_restarts=-1", "--set max_restarts: max_restarts must be"},
    {"timeout.node=1", "--set timeout.node: timeout is an unknown key; did you mean timeouts?"},
    {"lr=1", "--set lr: lr is an unknown key; did you mean hyperparameters.lr?"},
    {"hyperparameters.hiden=[1]", "did you mean hyperparameters.hidden? To add it, write --set +"},
    {"data.train.flie=y", "did you mean data.train.file?"},
    {"hyperparameters.hidden.0=1", "hyperparameters.hidden is not a map"},
    {"hyperparameters.lr.maxval=0", "--set hyperparameters.lr.maxval: "},
    {"hyperparameters.lr.minval=2", "--set hyperparameters.lr.minval: "},
};

START_TEST(a_bad_override_is_named)
{
    assert_holds(refusal(base, OVERRIDES(bad_overrides[_i].override)).text,
                 bad_overrides[_i].message);
}

static const char *const misplaced_secrets[] = {
    "hunter2",
    "[A=hunter2]",
    "{A=hunter2}",
    "{A: hunter2}",
    "{environment_variables: A=hunter2}",
    "{environment_variables: [hunter2]}",
    "{environment_variables: [A B=hunter2]}",
    "{environment_variables: [{A: hunter2}]}",
    "{environment_variables: ['A=${hunter2:-x}']}",
    "{environment_variables: {A=hunter2}}",
    "{environment_variables: {A=hunter2, A=hunter2}}",
    "{environment_variables: {A: [hunter2]}}",
    "{environment_variables: {A: *hunter2}}",
    "{environment_variables: {A: !hunter2 }}",
};

START_TEST(messages_quote_no_secret)
{
    AUTO_FREE char *yaml = xformat("command: a\nenvironment: %s", misplaced_secrets[_i]);
    AUTO_FREE char *override = xformat("environment=%s", misplaced_secrets[_i]);
    ck_assert_ptr_null(strstr(refusal(yaml, NULL).text, "hunter2"));
    ck_assert_ptr_null(strstr(refusal("command: a", OVERRIDES(override)).text, "hunter2"));
}

START_TEST(the_public_config_has_only_the_names_of_variables)
{
    AUTO_EXPERIMENT struct experiment *experiment = accepted(base, NULL);
    json_auto_t *config = experiment_public_config(experiment);
    assert_json(json_at(config, "environment.environment_variables"), "['A=<hidden>']");
    assert_json(json_at(experiment->config, "environment.environment_variables"), "['A=1']");
}

static const struct {
    const char *overrides[5], *refused;
    bool extended;
} changes[] = {
    {{"name=b", "resources.slots_per_trial=2", "max_restarts=0", "environment="}, NULL, false},
    {{"searcher.max_length=100", "hyperparameters.hidden={type: const, val: [8]}"}, NULL, false},
    {{"reproducibility="}, NULL, false},
    {{"searcher.max_length=101"}, NULL, true},
    {{"searcher.max_length=99"}, "searcher.max_length", false},
    {{"searcher.max_length.epochs=200"}, "searcher.max_length", true},
    {{"reproducibility.experiment_seed=2"}, "reproducibility.experiment_seed", false},
    {{"command=b", "data.train.file=y", "hyperparameters.lr.maxval=2", "hyperparameters.new=1"},
     "command, data.train.file, hyperparameters.lr, hyperparameters.new",
     false},
    {{"data={}"}, "data.train, data.validation", false},
};

START_TEST(only_changes_to_the_result_are_refused)
{
    AUTO_EXPERIMENT struct experiment *first = accepted(base, NULL);
    json_auto_t *earlier = experiment_public_config(first);
    json_object_del(earlier, "optimizations"); /* as from a release without these keys */
    AUTO_EXPERIMENT struct experiment *second = accepted(base, changes[_i].overrides);
    struct experiment_changes found = experiment_compare(second, earlier);
    ck_assert_pstr_eq(found.refused, changes[_i].refused);
    ck_assert_int_eq(found.extended, changes[_i].extended);
    free(found.refused);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_command_is_enough);
    tcase_add_loop_test(tests, every_member_survives_the_way_to_another_agent, 0, 2);
    ADD_TABLE_TEST(tests, settings_are_resolved, settings);
    ADD_TABLE_TEST(tests, mistakes_are_explained, mistakes);
    ADD_TABLE_TEST(tests, a_bad_override_is_named, bad_overrides);
    ADD_TABLE_TEST(tests, messages_quote_no_secret, misplaced_secrets);
    tcase_add_test(tests, the_public_config_has_only_the_names_of_variables);
    ADD_TABLE_TEST(tests, only_changes_to_the_result_are_refused, changes);
}
