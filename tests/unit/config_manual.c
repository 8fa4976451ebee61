/* Holds dettrain.yaml(5) to the table of keys. */
#include "config_support.h"

#include "config/keys.h"
#include "config/parse.h"
#include "config/template.h"
#include "util/file.h"

#include <stdio.h>
#include <string.h>

/* The source from `start` to the next `end`, with \- as -. The caller frees it. */
static char *excerpt(const char *start, const char *end)
{
    const char *sources = getenv("srcdir"); /* from make check */
    AUTO_FREE char *path = xformat("%s/man/dettrain.yaml.5", sources ? sources : "..");
    struct error err;
    AUTO_FREE char *manual = file_read(path, 1 << 20, NULL, &err);
    ck_assert_msg(manual, "%s", err.text);
    const char *from = strstr(manual, start);
    ck_assert_msg(from, "the manual lacks %s", start);
    from += strlen(start);
    char *text = xformat("%.*s", (int)(strstr(from, end) - from), from);
    for (char *at = text; (at = strstr(at, "\\-"));)
        memmove(at, at + 1, strlen(at));
    return text;
}

static void check_default(const struct key *key, const char *stated)
{
    if (!key->fallback) {
        ck_assert_str_eq(stated, "null");
        return;
    }
    AUTO_FREE char *override = xformat("%s=%s", key->path, stated);
    AUTO_EXPERIMENT struct experiment *experiment = accepted("command: a", OVERRIDES(override));
    assert_json(json_at(experiment->config, key->path), key->fallback);
}

START_TEST(every_key_is_described_with_its_default)
{
    static const char *const notes[] = {[KEY_FIXED] = "",
                                        [KEY_FREE] = " (may change)",
                                        [KEY_MAY_GROW] = " (may grow)",
                                        [KEY_MAY_BE_LEFT] = " (may be left unset)"};
    for (const struct key *key = config_keys; key->path; key++) {
        AUTO_FREE char *heading = xformat(".TP\n.BR %s \" = ", key->path);
        AUTO_FREE char *stated = excerpt(heading, "\"");
        char *note = strstr(stated, " (");
        ck_assert_msg(strcmp(note ? note : "", notes[key->change]) == 0, "%s", key->path);
        if (note)
            *note = '\0';
        check_default(key, stated);
    }
}

START_TEST(every_described_key_exists)
{
    AUTO_FREE char *section = excerpt(".SH KEYS\n", "\n.SH ");
    size_t count = 0;
    for (const char *at = section; (at = strstr(at, ".TP\n")); at++, count++) {
        char path[100];
        ck_assert_int_eq(sscanf(at, ".TP %*s %99s", path), 1);
        ck_assert_msg(key_find(path), "%s is not a key", path);
    }
    ck_assert_ptr_null(config_keys[count].path);
}

START_TEST(the_example_is_valid)
{
    AUTO_FREE char *example = excerpt(".SH EXAMPLE\n.EX\n", ".EE");
    AUTO_EXPERIMENT struct experiment *experiment = accepted(example, NULL);
    ck_assert_str_eq(experiment->name, "fashion");
}

START_TEST(the_limits_are_stated)
{
    AUTO_FREE char *stated = excerpt(".SH LIMITS\n", "\n.SH ");
    AUTO_FREE char *size = xformat("at most %d MiB.", PARSE_FILE_BYTES_MAX >> 20);
    AUTO_FREE char *expanded = xformat("%d levels, %d keys and values, and %d MiB", PARSE_DEPTH_MAX,
                                       PARSE_VALUES_MAX, PARSE_TEXT_BYTES_MAX >> 20);
    AUTO_FREE char *argument = xformat("%d KiB", ARGUMENT_BYTES_MAX >> 10);
    assert_holds(stated, size);
    assert_holds(stated, expanded);
    assert_holds(stated, argument);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, every_key_is_described_with_its_default);
    tcase_add_test(tests, every_described_key_exists);
    tcase_add_test(tests, the_example_is_valid);
    tcase_add_test(tests, the_limits_are_stated);
}
