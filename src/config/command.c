#include "config/command.h"

#include "config/shell.h"
#include "config/space.h"
#include "config/template.h"
#include "config/variables.h"
#include "config/words.h"
#include "util/json.h"

static const char builtin_names[] = "trial_dir trial_id seed slots nodes";

static void append_filled(json_t *argv, const json_t *arguments, const json_t *values)
{
    JSON_EACH(argument, arguments)
        json_array_append_new(argv, template_fill(json_string_value(argument), values));
}

json_t *command_argv(const struct experiment *experiment, const json_t *hparams,
                     const json_t *builtins, json_t *env)
{
    json_auto_t *values = json_object();
    json_object_update(values, (json_t *)builtins);
    json_object_update(values, (json_t *)hparams);

    json_t *argv = json_array();
    append_filled(argv, json_at(experiment->config, "wrapper"), values);
    const json_t *command = json_at(experiment->config, "command");
    if (json_is_array(command)) {
        append_filled(argv, command, values);
        return argv;
    }
    const char *text = json_string_value(command);
    json_auto_t *words = shell_split(text, values);
    if (!words)
        words = json_pack("[s s o]", "/bin/sh", "-c", shell_script(text, values, env, NULL));
    json_array_extend(argv, words);
    return argv;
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

int command_check(const struct field *root, const json_t *config, struct error *err)
{
    struct field command = field_member(root, "command");
    struct field wrapper = field_member(root, "wrapper");
    if (!field_is_set(&command)) {
        field_expect(&command, err, "what each worker runs, such as: python train.py");
        return -1;
    }
    json_auto_t *values = space_outline(json_at(config, "hyperparameters"));
    json_auto_t *builtins = words_set(builtin_names);
    json_object_update_missing(values, builtins);
    if (check_placeholders(&command, values, err) < 0)
        return -1;
    return check_placeholders(&wrapper, values, err);
}
