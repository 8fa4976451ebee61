#include "config/command.h"

#include "config/shell.h"
#include "config/space.h"
#include "config/template.h"
#include "config/variables.h"
#include "config/words.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

static const char builtin_names[] = "trial_dir trial_id seed slots nodes";

static void append_filled(json_t *argv, const json_t *arguments, const json_t *values)
{
    JSON_EACH(argument, arguments)
        json_array_append_new(argv, template_fill(json_string_value(argument), values));
}

static json_t *values_of(const json_t *hparams, const json_t *builtins)
{
    json_t *values = json_object();
    json_object_update(values, (json_t *)builtins);
    json_object_update(values, (json_t *)hparams);
    return values;
}

/* More arguments reach a script as "$@": where it says so, else at its end. */
static void append_shell(json_t *argv, const char *text, const json_t *values, bool takes_more,
                         json_t *env)
{
    json_auto_t *words = shell_split(text, values);
    if (words) {
        json_array_extend(argv, words);
        return;
    }
    json_auto_t *script = shell_script(text, values, env, NULL);
    const char *body = json_string_value(script);
    int length = (int)strlen(body);
    while (length && strchr(" \t\n", body[length - 1]))
        length--;
    AUTO_FREE char *full =
        takes_more && !strstr(text, "$@") ? xformat("%.*s \"$@\"", length, body) : xstrdup(body);
    json_auto_t *call = json_pack("[s s s s*]", "/bin/sh", "-c", full, takes_more ? "sh" : NULL);
    json_array_extend(argv, call);
}

json_t *command_argv(const struct experiment *experiment, const json_t *command,
                     const json_t *hparams, const json_t *builtins, json_t *env)
{
    json_auto_t *values = values_of(hparams, builtins);
    const json_t *more =
        json_at(builtins, "checkpoint") ? json_at(experiment->config, "resume.args") : NULL;
    json_t *argv = json_array();
    append_filled(argv, json_at(experiment->config, "wrapper"), values);
    if (json_is_array(command))
        append_filled(argv, command, values);
    else
        append_shell(argv, json_string_value(command), values, json_array_size(more), env);
    json_object_set(values, "checkpoint",
                    json_at(builtins, "checkpoint") ? json_at(builtins, "checkpoint")
                                                    : json_null());
    append_filled(argv, more, values);
    return argv;
}

json_t *command_setup_argv(const struct experiment *experiment)
{
    json_t *setup = json_at(experiment->config, "setup");
    return json_is_array(setup) ? json_copy(setup) : json_pack("[s s O]", "/bin/sh", "-c", setup);
}

char *command_resume_pattern(const struct experiment *experiment, const json_t *hparams,
                             const json_t *builtins)
{
    json_auto_t *values = values_of(hparams, builtins);
    const char *text = json_text_at(experiment->config, "resume.from");
    char *pattern = xstrdup("");
    for (const char *at = text; *at;) {
        struct placeholder placeholder;
        if (!placeholder_at(text, at, &placeholder)) {
            xappend(&pattern, "%c", *at++);
            continue;
        }
        AUTO_FREE char *value = placeholder_text(&placeholder, values);
        for (const char *letter = value; *letter; letter++)
            xappend(&pattern, "%s%c", strchr("*?[]{},~\\", *letter) ? "\\" : "", *letter);
        at += placeholder.length;
    }
    return pattern;
}

void command_apply_variables(const struct experiment *experiment, json_t *env)
{
    variables_apply(json_at(experiment->config, "environment.environment_variables"), env);
}

/* `field` is a list of arguments, one of them, or a command as a string. */
static int check_placeholders(const struct field *field, const json_t *values, struct error *err)
{
    for (size_t i = 0; i < json_array_size(field->value); i++) {
        struct field item = field_item(field, i);
        if (check_placeholders(&item, values, err) < 0)
            return -1;
    }
    const char *text = json_string_value(field->value);
    if (!text)
        return 0;

    struct error problem;
    if (template_check(text, values, &problem) == 0) {
        bool is_argument = !field->key;
        json_auto_t *env = json_object();
        json_auto_t *script = is_argument ? NULL : shell_script(text, NULL, env, &problem);
        if (is_argument || script)
            return 0;
    }
    field_refuse(field, err, "%s", problem.text);
    return -1;
}

/* Whether words after a script's last one would be arguments of the program that it runs. */
static bool ends_in_its_program(const char *script)
{
    size_t length = strlen(script);
    while (length && strchr(" \t\n", script[length - 1]))
        length--;
    return strcspn(script, "|#\n") >= length && !strchr(";&)", script[length - 1]) &&
           !(length > 1 && script[length - 1] == '}' && script[length - 2] == ' ');
}

static int check_command(const struct field *command, const json_t *config, const json_t *values,
                         struct error *err)
{
    if (check_placeholders(command, values, err) < 0)
        return -1;
    const char *text = json_string_value(command->value);
    if (!text || !json_array_size(json_at(config, "resume.args")) || strstr(text, "$@"))
        return 0;
    json_auto_t *words = shell_split(text, values);
    if (words || ends_in_its_program(text))
        return 0;
    field_refuse(command, err,
                 "is a script of several parts; write \"$@\" where resume.args belong");
    return -1;
}

int command_check(const struct field *root, const json_t *config, struct error *err)
{
    struct field command = field_member(root, "command");
    struct field wrapper = field_member(root, "wrapper");
    struct field roles = field_member(root, "roles");
    json_auto_t *values = space_outline(json_at(config, "hyperparameters"));
    json_auto_t *builtins = words_set(builtin_names);
    json_object_update_missing(values, builtins);
    if (check_command(&command, config, values, err) < 0 ||
        check_placeholders(&wrapper, values, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(roles.value); i++) {
        struct field role = field_item(&roles, i);
        struct field its_command = field_member(&role, "command");
        if (check_command(&its_command, config, values, err) < 0)
            return -1;
    }

    struct field resume = field_member(root, "resume");
    struct field from = field_member(&resume, "from");
    struct field args = field_member(&resume, "args");
    struct error problem;
    if (template_check(json_text_at(config, "resume.from"), values, &problem) < 0) {
        field_refuse(&from, err, "%s", problem.text);
        return -1;
    }
    json_object_set(values, "checkpoint", json_true());
    return check_placeholders(&args, values, err);
}
