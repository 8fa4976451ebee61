#include "config_support.h"

#include "config/command.h"
#include "config/shell.h"
#include "config/space.h"
#include "util/file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

static const char hyperparameters[] =
    "hyperparameters: {lr: 1e-4, zero: 0.0, on: true, off: false, none: null, hidden: [8, 8],\n"
    "  seed: 7, g: {x: a b}, dotted.name: 1, word: '{{lr}}', e: '',\n"
    "  opt: {type: categorical, vals: [{name: sgd, momentum: 0}, {name: sgd}]}}\n";

static const struct {
    const char *yaml, *argv;
} commands[] = {
    {"command: dettrain-mlp", "['dettrain-mlp']"},
    {"command: python train.py --lr {{lr}}", "['python', 'train.py', '--lr', '0.0001']"},
    {"command: a {{zero}} {{on}} {{ off }} {{none}} {{hidden}} {{e}}",
     "['a', '0.0', 'True', 'False', 'None', '[8,8]', '']"},
    {"command: a {{g.x}} \"<{{g.x}}>\" '{{g.x}}'s", "['a', 'a b', '<a b>', 'a bs']"},
    {"command: a {{dotted.name}} {{opt.name}} {{word}}", "['a', '1', 'sgd', '{{lr}}']"},
    {"command: a {{seed}} {{trial_dir}}/out", "['a', '7', '/t 1/out']"},
    {"command: |\n  a \\\n    b\n", "['a', 'b']"},
    {"command: [a, '{{g.x}}', '{{{seed}}}', '{{.State}}', '${{x}}', '$HOME']",
     "['a', 'a b', '{7}', '{{.State}}', '${{x}}', '$HOME']"},
    {"command: a b\nwrapper: [w, '{{trial_dir}}']", "['w', '/t 1', 'a', 'b']"},
    {"command: a > b\nwrapper: [w]", "['w', '/bin/sh', '-c', 'a > b']"},
    {"command: A=1 b", "['/bin/sh', '-c', 'A=1 b']"},
    {"command: exit 3", "['/bin/sh', '-c', 'exit 3']"},
    {"command: \"a\\nb\"", "['/bin/sh', '-c', 'a\\nb']"},
};

START_TEST(commands_become_argvs)
{
    AUTO_FREE char *yaml = xformat("%s%s", hyperparameters, commands[_i].yaml);
    AUTO_EXPERIMENT struct experiment *experiment = accepted(yaml, NULL);
    struct twister random;
    twister_seed(&random, 1, 0);
    json_auto_t *hparams = space_sample(experiment->hyperparameters, &random);
    json_auto_t *builtins = json_pack("{s:s, s:i}", "trial_dir", "/t 1", "seed", 1);
    json_auto_t *env = json_object();
    json_auto_t *argv =
        command_argv(experiment, command_role(experiment, 0, 1).command, hparams, builtins, env);
    assert_json(argv, commands[_i].argv);
    assert_json(env, "{}");
}

static const struct {
    const char *yaml, *message;
} mistakes[] = {
    {"command: a {{hiden}}", ":4: command uses the unknown name {{hiden}}; did you mean hidden?"},
    {"command: a {{x}}", "did you mean g.x?"},
    {"command: a {{trialdir}}", "did you mean trial_dir?"},
    {"command: a {{opt.momentum}}", "unknown name {{opt.momentum}}"},
    {"command: a\nwrapper:\n- w\n- '{{qqq}}'", ":7: wrapper[1] uses the unknown name {{qqq}}; the"},
    {"command: |\n  python - <<'END'\n  {{lr}}\n  END", "here-document that sh does not expand"},
    {"command: python\u00a0train.py", "no-break space"},
};

START_TEST(a_command_that_cannot_work_is_refused)
{
    AUTO_FREE char *yaml = xformat("%s%s", hyperparameters, mistakes[_i].yaml);
    assert_holds(refusal(yaml, NULL).text, mistakes[_i].message);
}

START_TEST(variables_are_set_in_order)
{
    AUTO_EXPERIMENT struct experiment *experiment =
        accepted("command: a\nenvironment:\n  environment_variables:\n"
                 "  - A=$A:x\n  - B=${A}y=$UNSET.\n  - C=\\$A $1 \\n $\n  - D=$RAW",
                 NULL);
    json_auto_t *env = json_pack("{s:s, s:o}", "A", "$B", "RAW", json_string_nocheck("\xff"));
    command_apply_variables(experiment, env);
    ck_assert_str_eq(json_text_at(env, "A"), "$B:x");
    ck_assert_str_eq(json_text_at(env, "B"), "$B:xy=.");
    ck_assert_str_eq(json_text_at(env, "C"), "$A $1 \\n $");
    ck_assert_str_eq(json_text_at(env, "D"), "\xff");
}

/* What sh prints for `command`, in which `show` prints each argument in angle brackets. */
static char *run_in_sh(const char *command, const json_t *values)
{
    json_auto_t *env = json_object();
    json_auto_t *script = shell_script(command, values, env, NULL);
    ck_assert_ptr_nonnull(script);
    AUTO_FREE char *text =
        xformat("show() { for a; do printf '<%%s>' \"$a\"; done; }\n%s", json_string_value(script));
    AUTO_FREE char *directory = scratch_path("");
    AUTO_FREE char *output = scratch_path("output");
    pid_t pid = fork();
    if (pid == 0) {
        const char *name;
        json_t *value;
        json_object_foreach(env, name, value)
            setenv(name, json_string_value(value), 1);
        int fd = open(output, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        if (chdir(directory) == 0 && dup2(fd, STDOUT_FILENO) >= 0 && dup2(fd, STDERR_FILENO) >= 0)
            execl("/bin/sh", "sh", "-c", text, NULL);
        _exit(127);
    }
    ck_assert_int_eq(waitpid(pid, NULL, 0), pid);
    return file_read(output, 1 << 20, NULL, NULL);
}

static json_t *random_values(struct twister *random)
{
    static const char *const pieces[] = {"x", " ",  "\n.", "'", "\"", "\\", "$(show y)", "`show y`",
                                         "*", "$0", ";",   ")", "}",  "#",  "{{v}}",     "\u00e9"};
    AUTO_FREE char *text = random_text(random, pieces, COUNT_OF(pieces), 6);
    return json_pack("{s:s}", "v", text);
}

START_TEST(words_are_split_as_sh_splits_them)
{
    static const char *const pieces[] = {
        "a", "b=", "-",    " ",     " ",     "\t", "'",  "'", "\"", "\"",     "\\", "\\\n",
        "#", "\n", "\\\\", "{{v}}", "{{v}}", "%",  "$0", "*", "~",  "\u00e9", "{",  ";"};
    struct twister random;
    twister_seed(&random, 3, 0);
    int compared = 0;
    for (int round = 0; round < 2000; round++) {
        json_auto_t *values = random_values(&random);
        AUTO_FREE char *arguments = random_text(&random, pieces, COUNT_OF(pieces), 10);
        AUTO_FREE char *command = xformat("show %s", arguments);
        json_auto_t *argv = shell_split(command, values);
        if (!argv)
            continue;
        AUTO_FREE char *expected = xstrdup("");
        for (size_t i = 1; i < json_array_size(argv); i++)
            xappend(&expected, "<%s>", json_string_value(json_array_get(argv, i)));
        AUTO_FREE char *output = run_in_sh(command, values);
        ck_assert_msg(strcmp(output, expected) == 0, "%s: %s, not %s", command, output, expected);
        compared++;
    }
    ck_assert_int_gt(compared, 400);
}

/* In the output, @ stands for the value. */
static const struct {
    const char *command, *output;
} scripts[] = {
    {"show {{v}} '{{v}}' \"{{v}}\" a{{v}}b;", "<@><@><@><a@b>"},
    {"show \"it's {{v}}\" 'a \"{{v}}' \\'{{v}} \"\\\"{{v}}\";", "<it's @><a \"@><'@><\"@>"},
    {"show \\{{v}} \"\\{{v}}\" '\\{{v}}';", "<@><\\@><\\@>"},
    {"A={{v}}; show \"$A{{v}}\"", "<@@>"},
    {"show \"$(show {{v}} '{{v}}' \"{{v}}\") {{v}}\"", "<<@><@><@> @>"},
    {"show \"$( (show {{v}}); show {{v}}) {{v}}\"", "<<@><@> @>"},
    {"A=`show {{v}} '{{v}}'`; show \"$A\" \"`show {{v}}` {{v}}\"", "<<@><@>><<@> @>"},
    {"show ${U:-.{{v}}} \"${U:-'{{v}}'}\" ${U:-'.{{v}}'} ${#U} '{{v}}'", "<.@><'@'><.@><0><@>"},
    {"show \"$(case a in b) ;; a) show {{v}};; esac) {{v}}\"", "<<@> @>"},
    {"show \"$(show case a) {{v}}\"", "<<case><a> @>"},
    {"show a#'{{v}}' # it's {{v}}\nshow {{v}}", "<a#@><@>"},
    {"show $(((1 << 2) * 2)) \"$((1))'{{v}}\"\nshow {{v}}", "<8><1'@><@>"},
    {"cat <<END; show {{v}}\nit's \"{{v}}\n$(show {{v}})\nEND\nshow {{v}}",
     "it's \"@\n<@>\n<@><@>"},
    {"cat <<-'A'; cat << B\n\tit's $(\n\tA\n.{{v}}\nB\nshow {{v}}", "it's $(\n.@\n<@>"},
};

START_TEST(a_value_is_literal_wherever_it_stands)
{
    struct twister random;
    twister_seed(&random, (uint32_t)_i, 0);
    for (int round = 0; round < 20; round++) {
        json_auto_t *values = random_values(&random);
        AUTO_FREE char *expected = xstrdup("");
        for (const char *at = scripts[_i].output; *at; at++)
            xappend(&expected, "%s", *at == '@' ? json_text_at(values, "v") : (char[]){*at, 0});
        AUTO_FREE char *output = run_in_sh(scripts[_i].command, values);
        ck_assert_str_eq(output, expected);
    }
}

START_TEST(arithmetic_takes_only_integers)
{
    json_auto_t *values = json_pack("{s:i, s:s}", "n", -3, "sum", "1-1");
    AUTO_FREE char *product = run_in_sh("show $(({{n}} * ({{n}} + 1)))", values);
    ck_assert_str_eq(product, "<6>");
    AUTO_FREE char *complaint = run_in_sh("show $(({{sum}}))", values);
    assert_holds(complaint, "is not an integer");
}

void add_tests(TCase *tests)
{
    ADD_TABLE_TEST(tests, commands_become_argvs, commands);
    ADD_TABLE_TEST(tests, a_command_that_cannot_work_is_refused, mistakes);
    tcase_add_test(tests, variables_are_set_in_order);
    tcase_add_test(tests, words_are_split_as_sh_splits_them);
    ADD_TABLE_TEST(tests, a_value_is_literal_wherever_it_stands, scripts);
    tcase_add_test(tests, arithmetic_takes_only_integers);
}
