#include "config_support.h"

#include "util/file.h"

#include <string.h>

char *write_config(const void *bytes, size_t size)
{
    char *path = scratch_path("exp.yaml");
    struct error err;
    ck_assert_msg(file_publish(path, bytes, size, 0, &err) == 0, "%s", err.text);
    return path;
}

struct experiment *accepted(const char *yaml, const char *const *overrides)
{
    AUTO_FREE char *path = write_config(yaml, strlen(yaml));
    struct error err;
    struct experiment *experiment = experiment_load(path, overrides, &err);
    ck_assert_msg(experiment, "%.1000s, in: %.1000s", err.text, yaml);
    return experiment;
}

struct error refusal(const char *yaml, const char *const *overrides)
{
    AUTO_FREE char *path = write_config(yaml, strlen(yaml));
    struct error err;
    ck_assert_msg(!experiment_load(path, overrides, &err), "accepted: %.1000s", yaml);
    const char *name = strstr(err.text, "exp.yaml");
    error_set(&err, "%s", name ? name : err.text);
    return err;
}

void assert_holds(const char *text, const char *part)
{
    ck_assert_msg(strstr(text, part), "no \"%s\" in: %.1000s", part, text);
}

void assert_json(const json_t *value, const char *expected)
{
    AUTO_FREE char *text = xstrdup(expected);
    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    json_auto_t *wanted = json_loads(text, JSON_DECODE_ANY, NULL);
    AUTO_FREE char *got = json_to_text(value ? value : json_null(), 0);
    ck_assert_msg(json_equal(value ? value : json_null(), wanted), "got %s, not %s", got, text);
}

char *random_text(struct twister *random, const char *const *pieces, size_t count, size_t most)
{
    char *text = xstrdup("");
    for (uint64_t left = twister_up_to(random, most); left > 0; left--)
        xappend(&text, "%s", pieces[twister_up_to(random, count - 1)]);
    return text;
}
