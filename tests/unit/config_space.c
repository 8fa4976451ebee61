#include "config_support.h"

#include "config/space.h"

static json_t *space_of(const char *hyperparameters)
{
    AUTO_FREE char *yaml = xformat("command: a\nhyperparameters: %s", hyperparameters);
    AUTO_EXPERIMENT struct experiment *experiment = accepted(yaml, NULL);
    return json_deep_copy(experiment->hyperparameters);
}

START_TEST(a_seed_draws_what_determined_draws)
{
    json_auto_t *space = space_of("{n: {type: int, minval: 1, maxval: 8}, fixed: 1,\n"
                                  " lr: {type: log, base: 10, minval: -4, maxval: -1}}");
    static const struct {
        double lr;
        int n;
        uint64_t seed;
    } trials[] = {{0.00132929189431622, 5, 415968276}, {0.000293802793870354, 3, 1433267572}};
    struct twister random;
    twister_seed(&random, 42, 0);
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        json_auto_t *values = space_sample(space, &random);
        ck_assert_double_eq_tol(json_double_at(values, "lr"), trials[i].lr, 1e-16);
        ck_assert_int_eq(json_int_at(values, "n"), trials[i].n);
        for (int uuid_word = 0; uuid_word < 4; uuid_word++)
            twister_word(&random);
        ck_assert_uint_eq(twister_up_to(&random, INT32_MAX), trials[i].seed);
    }
}

START_TEST(constants_keep_their_shape_and_draw_nothing)
{
    json_auto_t *space = space_of("{a: [1, 2], b: {c: {d: 0.0}, e: {}}, f: null, type: x,\n"
                                  " g: {type: const, val: {type: adam}},\n"
                                  " h: {type: categorical, vals: [null]}}");
    struct twister random;
    twister_seed(&random, 1, 0);
    json_auto_t *values = space_sample(space, &random);
    assert_json(values, "{'a': [1, 2], 'b': {'c': {'d': 0.0}, 'e': {}}, 'f': null, 'type': 'x', "
                        "'g': {'type': 'adam'}, 'h': null}");
    ck_assert_uint_eq(random.drawn, 0);
}

START_TEST(draws_cover_their_ranges_whatever_the_order_of_names)
{
    json_auto_t *space = space_of("\n  all: {type: int, minval: -9223372036854775808, "
                                  "maxval: 9223372036854775807}\n"
                                  "  g:\n    a: {type: int, minval: -1, maxval: 1}\n"
                                  "    b: {type: categorical, vals: [0, 1, 2]}\n"
                                  "    c: {type: double, minval: 2, maxval: 3}\n");
    json_auto_t *reordered = json_deep_copy(space);
    json_auto_t *moved = json_incref(json_at(reordered, "g.a"));
    json_object_del(json_at(reordered, "g"), "a");
    json_object_set(json_at(reordered, "g"), "a", moved);

    unsigned pairs_seen = 0;
    for (uint32_t seed = 0; seed < 200; seed++) {
        struct twister random;
        twister_seed(&random, seed, 0);
        json_auto_t *values = space_sample(space, &random);
        twister_seed(&random, seed, 0);
        json_auto_t *again = space_sample(reordered, &random);
        ck_assert(json_equal(values, again));
        ck_assert_double_eq_tol(json_double_at(values, "g.c"), 2.5, 0.5);
        pairs_seen |= 1U << ((json_int_at(values, "g.a") + 1) * 3 + json_int_at(values, "g.b"));
    }
    ck_assert_uint_eq(pairs_seen, (1U << 9) - 1);
}

static const struct {
    const char *range, *message;
} mistakes[] = {
    {"{type: uniform}", "x.type must be one of const, int, double, log, categorical"},
    {"{tpye: int, minval: 1, maxval: 2}", "x.type is missing"},
    {"{type: const}", "x.val is missing"},
    {"{type: int, min: 1, maxval: 2}", "x.min is an unknown key; did you mean minval?"},
    {"{type: int, minval: 0.5, maxval: 2}", "x.minval must be an integer, not 0.5"},
    {"{type: int, minval: 2, maxval: 2}", "x.minval must be below maxval"},
    {"{type: double, minval: 0, maxval: .inf}", "x.maxval must be a finite number, not .inf"},
    {"{type: double, minval: -1e308, maxval: 1e308}", "x has too wide a range"},
    {"{type: log, minval: -4, maxval: -1}", "x.base is missing"},
    {"{type: log, base: 10, minval: 1, maxval: 1000}", "minval and maxval are exponents"},
    {"{type: categorical, vals: []}", "x.vals must not be empty"},
    {"{type: categorical, vals: a}", "x.vals must be a list"},
};

START_TEST(a_bad_range_is_explained)
{
    AUTO_FREE char *yaml = xformat("command: a\nhyperparameters:\n  x: %s", mistakes[_i].range);
    struct error err = refusal(yaml, NULL);
    assert_holds(err.text, "exp.yaml:3: hyperparameters.x");
    assert_holds(err.text, mistakes[_i].message);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_seed_draws_what_determined_draws);
    tcase_add_test(tests, constants_keep_their_shape_and_draw_nothing);
    tcase_add_test(tests, draws_cover_their_ranges_whatever_the_order_of_names);
    ADD_TABLE_TEST(tests, a_bad_range_is_explained, mistakes);
}
