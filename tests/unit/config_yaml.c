#include "config_support.h"

#include "config/buffer.h"
#include "config/emit.h"
#include "config/parse.h"

#include <string.h>

static const struct {
    const char *yaml, *json;
} values[] = {
    {"[1e-4, 1.0e4, .5, -3., +7, 010, 0o17, 0x1F]", "[0.0001, 10000.0, 0.5, -3.0, 7, 10, 15, 31]"},
    {"[no, on, '1', \"true\", 1_000, 0b1]", "['no', 'on', '1', 'true', '1_000', '0b1']"},
    {"[1e, e5, ., +, 1.2.3, 0x, nan, inf]", "['1e', 'e5', '.', '+', '1.2.3', '0x', 'nan', 'inf']"},
    {"2:4", "'2:4'"},
    {"12:30:00", "'12:30:00'"},
    {"2020-01-02", "'2020-01-02'"},
    {"[true, FALSE, tRUE, ~, Null]", "[true, false, 'tRUE', null, null]"},
    {"[-9223372036854775808, 5e-324]", "[-9223372036854775808, 5e-324]"},
    {"[!!str 1, !!float 1, !!int '2', ! 3, !!map {}]", "['1', 1.0, 2, '3', {}]"},
    {"{1: a, 3.10: b, true: c, '<<': d}", "{'1': 'a', '3.10': 'b', 'true': 'c', '<<': 'd'}"},
    {"[&a [1], *a, &a 2, *a]", "[[1], [1], 2, 2]"},
    {"[&a {p: 1, q: 1}, {q: 2, <<: *a}]", "[{'p': 1, 'q': 1}, {'p': 1, 'q': 2}]"},
    {"{<<: [{p: 1}, {p: 2, q: 2}], r: 3}", "{'p': 1, 'q': 2, 'r': 3}"},
    {"10\u00a0km", "'10\u00a0km'"},
    {"1\n---\n# nothing more\n", "1"},
};

START_TEST(values_follow_yaml_1_2)
{
    AUTO_FREE char *yaml = xformat("command: a\ndata:\n  x: %s", values[_i].yaml);
    AUTO_EXPERIMENT struct experiment *experiment = accepted(yaml, NULL);
    assert_json(json_at(experiment->config, "data.x"), values[_i].json);
}

static const struct {
    const char *yaml, *place, *cause;
} mistakes[] = {
    {"", "exp.yaml: ", "command is missing"},
    {"- command: a", "exp.yaml:1: ", "must be a map"},
    {"command: a\nname: b\ncommand: c", ":3: ", "command is repeated; it is first on line 1"},
    {"data:\n  <<: {}\n  <<: {}", ":3: ", "<< is repeated"},
    {"data:\n  <<: 3", ":2: ", "<< needs a map"},
    {"command: a\n---\nname: b", ":2: ", "second document"},
    {"```yaml\ncommand: a\n```", ":1: ", "Markdown fence"},
    {"data:\n\tx: 1", ":2: ", "not tabs"},
    {"name: a\ncommand: echo a: b", ":2: ", "put quotes around"},
    {"command: [a, {{lr}}]", ":1: ", "holds {{name}}"},
    {"command: [a, --lr={{lr}}]", ":1: ", "holds {{name}}"},
    {"command: 'a\nname: b\n", ":3: ", "starts on line 1"},
    {"command: a\nname: caf\xe9 noir", ":2: ", "not UTF-8"},
    {"command: \"a\\0b\"", ":1: ", "NUL"},
    {"data: !include other.yaml", ":1: ", "a tag"},
    {"data: {x: !!int one}", ":1: ", "a tag"},
    {"data: *nowhere", ":1: ", "an alias needs"},
    {"data: &self {x: *self}", ":1: ", "an alias needs"},
    {"data:\n  x:\n    - .inf", ":3: data.x[0] ", "JSON cannot carry"},
    {"data: {x: .NaN}", ":1: data.x ", "JSON cannot carry"},
    {"data: {x: 9223372036854775808}", ":1: data.x ", "JSON cannot carry"},
    {"data: {commit: 1234e567}", ":1: data.commit ", "pass it as text"},
    {"data:\n  x: 0.1\u00a0\n", ":2: ", "no-break space"},
    {"data:\n\u00a0\u00a0x: 1", ":2: ", "no-break space"},
    {"name:\u00a0a\ncommand: b", ":1: ", "no-break space"},
};

START_TEST(mistakes_are_placed_and_named)
{
    struct error err = refusal(mistakes[_i].yaml, NULL);
    assert_holds(err.text, mistakes[_i].place);
    assert_holds(err.text, mistakes[_i].cause);
}

START_TEST(files_from_windows_read_the_same)
{
    static const char utf8[] = "\ufeffcommand: |\r\n  a\r\n  \u00e9\r\n";
    static const uint16_t utf16[] = u"\ufeffcommand: |\r\n  a\r\n  \u00e9\r\n";
    AUTO_FREE char *path =
        _i ? write_config(utf8, strlen(utf8)) : write_config(utf16, sizeof utf16 - sizeof *utf16);
    AUTO_EXPERIMENT struct experiment *experiment = experiment_load(path, NULL, NULL);
    ck_assert_ptr_nonnull(experiment);
    ck_assert_str_eq(json_text_at(experiment->config, "command"), "a\n\u00e9\n");
}

static char *repeated(char c, size_t count)
{
    return memset(xcalloc(count + 1, 1), c, count);
}

/* Each level holds the one before it `copies` times. */
static char *pyramid(const char *base, int levels, int copies)
{
    char *yaml = xformat("command: a\ndata:\n  a0: &a0 %s\n", base);
    for (int level = 1; level <= levels; level++) {
        xappend(&yaml, "  a%d: &a%d [", level, level);
        for (int i = 0; i < copies; i++)
            xappend(&yaml, "*a%d, ", level - 1);
        xappend(&yaml, "]\n");
    }
    return yaml;
}

START_TEST(limits_count_what_aliases_stand_for)
{
    AUTO_FREE char *wide = pyramid("x", 20, 10);
    assert_holds(refusal(wide, NULL).text, "more than 500000 keys and values");
    AUTO_FREE char *text = repeated('x', 1 << 20);
    AUTO_FREE char *heavy = pyramid(text, 2, 5);
    assert_holds(refusal(heavy, NULL).text, "more than 16 MiB of text");
    AUTO_FREE char *deepest = pyramid("x", PARSE_DEPTH_MAX - 2, 1);
    experiment_destroy(accepted(deepest, NULL));
    AUTO_FREE char *too_deep = pyramid("x", PARSE_DEPTH_MAX - 1, 1);
    assert_holds(refusal(too_deep, NULL).text, "more than 64 levels");
}

START_TEST(huge_and_deep_files_are_refused)
{
    AUTO_FREE char *brackets = repeated('[', PARSE_FILE_BYTES_MAX);
    assert_holds(refusal(brackets, NULL).text, "more than 64 levels");
    xappend(&brackets, "[");
    assert_holds(refusal(brackets, NULL).text, "larger than 4 MiB");
}

static const char *const pieces[] = {
    "a",  "no", "null", "1",  "e5",    ".",      "-",      " ",      ": ", "#",
    "'",  "\"", "\\",   "\n", "\t",    "\r",     "[",      "{{",     ",",  "<<",
    "&a", "*",  "!",    "~",  "\x1b[", "\u00e9", "\u00a0", "\u2028",
};

static json_t *random_value(struct twister *random, int depth)
{
    uint64_t kind = twister_up_to(random, depth < 4 ? 6 : 4);
    AUTO_FREE char *text = random_text(random, pieces, COUNT_OF(pieces), 4);
    if (kind == 0)
        return twister_word(random) % 2 ? json_null() : json_true();
    if (kind == 1)
        return json_integer((int32_t)twister_word(random));
    if (kind == 2)
        return json_real(twister_word(random) % 2 ? 1e22 : twister_unit(random) * 1e-5);
    if (kind <= 4)
        return json_string(text);
    if (kind == 5)
        return json_pack("[o o]", random_value(random, depth + 1), random_value(random, depth + 1));
    return json_pack("{s:o}", text, random_value(random, depth + 1));
}

START_TEST(emitted_yaml_reads_back_the_same)
{
    struct twister random;
    twister_seed(&random, 1, 0);
    for (int round = 0; round < 1000; round++) {
        json_auto_t *config =
            json_pack("{s:s, s:{s:o}}", "command", "a", "data", "x", random_value(&random, 0));
        struct buffer out;
        buffer_open(&out);
        ck_assert_int_eq(emit_yaml(out.stream, config, NULL), 0);
        json_auto_t *yaml = buffer_close(&out);
        AUTO_EXPERIMENT struct experiment *experiment = accepted(json_string_value(yaml), NULL);
        ck_assert_msg(json_equal(json_at(experiment->config, "data"), json_at(config, "data")),
                      "round %d: %s", round, json_string_value(yaml));
    }
}

START_TEST(a_damaged_file_is_read_or_refused_by_name)
{
    static const char whole[] = "command: a {{b.c}} \"$(d)\"\nwrapper: [e, 1]\n"
                                "data: &f {g: [1, 2]}\nsearcher:\n  max_length: {epochs: 2}\n"
                                "hyperparameters:\n  b: {<<: *f, c: {type: int, minval: 1, "
                                "maxval: 3}}\nenvironment: {environment_variables: [H=$I]}\n";
    struct twister random;
    twister_seed(&random, 2, 0);
    for (int round = 0; round < 2000; round++) {
        size_t start = twister_up_to(&random, sizeof whole - 9);
        AUTO_FREE char *noise = random_text(&random, pieces, COUNT_OF(pieces), 2);
        AUTO_FREE char *yaml = xformat("%.*s%s%s", (int)start, whole, noise,
                                       whole + start + twister_up_to(&random, 8));
        AUTO_FREE char *path = write_config(yaml, strlen(yaml));
        struct error err = {""};
        AUTO_EXPERIMENT struct experiment *experiment = experiment_load(path, NULL, &err);
        ck_assert_msg(experiment || strstr(err.text, "exp.yaml:"), "round %d: %s", round, err.text);
    }
}

void add_tests(TCase *tests)
{
    ADD_TABLE_TEST(tests, values_follow_yaml_1_2, values);
    ADD_TABLE_TEST(tests, mistakes_are_placed_and_named, mistakes);
    tcase_add_loop_test(tests, files_from_windows_read_the_same, 0, 2);
    tcase_add_test(tests, limits_count_what_aliases_stand_for);
    tcase_add_test(tests, huge_and_deep_files_are_refused);
    tcase_add_test(tests, emitted_yaml_reads_back_the_same);
    tcase_add_test(tests, a_damaged_file_is_read_or_refused_by_name);
}
