#include "compat/flags.h"

#include "config/words.h"
#include "util/alloc.h"
#include "util/say.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

struct flag {
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *help;     /* if `unused`, why it is */
    const char *choices;
    char letter;
    bool unused;
    bool no_variable;
};

static const struct flag FLAGS[] = {
    {"nnodes", "N|MIN:MAX", .help = "the number of nodes; default: those of srun or mpirun"},
    {"nproc-per-node", "N|auto|cpu|gpu", .help = "the number of workers on each; default 1"},
    {"max-restarts", "N", .help = "how often to restart the workers after a failure; default 0"},
    {"module", NULL, "SCRIPT is a module, as for python -m", .letter = 'm'},
    {"no-python", NULL, .help = "SCRIPT is a program"},
    {"run-path", NULL, .help = "run SCRIPT through runpy.run_path"},
    {"role", "NAME", .help = "the workers' ROLE_NAME"},
    {"virtual-local-rank", NULL, .help = "give each worker LOCAL_RANK=0 and one visible GPU"},
    {"signals-to-handle", "LIST", .help = "the signals that stop the run, and reach the workers"},
    {"shutdown-timeout", "SECONDS", .help = "how long workers then have; default 30"},

    {"standalone", NULL, .help = "run alone, even beside other tasks"},
    {"rdzv-backend", "NAME", "whether --node-rank counts: it does for static",
     .choices = "static c10d etcd etcd-v2"},
    {"rdzv-endpoint", "HOST[:PORT]", .help = "with --rdzv-id, says which nodes belong together"},
    {"rdzv-id", "ID", .help = "the workers' TORCHELASTIC_RUN_ID"},
    {"rdzv-conf", "KEY=VALUE,...", .help = "timeouts of the rendezvous"},
    {"node-rank", "N", .help = "this node's place"},
    {"master-addr", "HOST", .help = "stands in for the endpoint's host"},
    {"master-port", "PORT", .help = "stands in for the endpoint's port"},
    {"local-addr", "ADDRESS", .help = "the address of this node to prefer"},

    {"log-dir", "DIR", .help = "where log and error files go; default: the run directory"},
    {"redirects", "STREAMS", "to files: 1 stdout, 2 stderr, 3 both, or 0:1,1:2", .letter = 'r'},
    {"tee", "STREAMS", "to files and the console", .letter = 't'},
    {"log-line-prefix-template", "TEXT", .help = "what the console shows before lines of --tee"},
    {"local-ranks-filter", "LIST", .help = "the local ranks that the console shows"},
    {"duplicate-stdout-filters", "LIST", .help = "copy lines of --tee with these words to a file"},
    {"duplicate-stderr-filters", "LIST", .help = "the same for stderr"},

    {"output", "DIR", "the run directory, which all nodes must share", .letter = 'o',
     .no_variable = true},
    {"accept-changes", NULL, "use that directory again, with another command", .no_variable = true},
    {"print-completion", "SHELL", "print a completion script", .choices = "bash zsh tcsh",
     .no_variable = true},
    {"help", NULL, "print this", .letter = 'h', .no_variable = true},

    {"monitor-interval", "SECONDS", "a worker's exit is noticed at once", .unused = true},
    {"start-method", "NAME", "each worker is a program of its own", .unused = true,
     .choices = "spawn fork forkserver"},
    {"event-log-handler", "NAME", "events go to the run's journal", .unused = true},
    {"exit-barrier-timeout", "SECONDS", "the nodes end together", .unused = true},
    {"logs-specs", "NAME", "logs always have torchrun's default layout", .unused = true,
     .no_variable = true},
    {"numa-binding", "MODE", "each worker always gets its own cores, near its GPU", .unused = true,
     .choices = "node socket exclusive core-complex", .no_variable = true},
};

#define EACH_FLAG(flag)                                                                            \
    for (const struct flag *flag = FLAGS; flag < FLAGS + COUNT_OF(FLAGS); flag++)

static int store(struct flags *flags, const struct flag *flag, const char *value, struct error *err)
{
    if (flag->choices && !words_have(flag->choices, value))
        return error_set(err, "--%s is '%s', but must be one of: %s", flag->name, value,
                         flag->choices);
    json_object_set_new(flags->given, flag->name,
                        flag->argument ? json_string_nocheck(value) : json_true());
    return 0;
}

static int take_variable(struct flags *flags, const struct flag *flag, struct error *err)
{
    AUTO_FREE char *name = xformat("PET_%s", flag->name);
    for (char *at = name; *at; at++)
        *at = (char)(*at == '-' ? '_' : toupper(*at));
    const char *value = getenv(name);
    if (!value || flag->no_variable || json_object_get(flags->given, flag->name))
        return 0;
    if (flag->argument)
        return store(flags, flag, value, err) < 0 ? error_set(err, "%s: %s", name, err->text) : 0;
    char *end;
    bool on = strtol(value, &end, 10) != 0;
    if (end == value || *end)
        return error_set(err, "%s is '%s', but must be 0 or 1", name, value);
    return on ? store(flags, flag, NULL, err) : 0;
}

/* `word` is what follows the two dashes. Any unambiguous start of a name will do. */
static const struct flag *find_long(const char *word, struct error *err)
{
    AUTO_FREE char *name = xformat("%.*s", (int)strcspn(word, "="), word);
    for (char *at = name; (at = strchr(at, '_'));)
        *at = '-';
    json_auto_t *all = json_object();
    json_auto_t *fitting = json_object();
    const struct flag *found = NULL;
    EACH_FLAG(flag)
    {
        if (strcmp(flag->name, name) == 0)
            return flag;
        json_object_set(all, flag->name, json_true());
        if (strncmp(flag->name, name, strlen(name)) == 0) {
            json_object_set(fitting, flag->name, json_true());
            found = flag;
        }
    }
    if (json_object_size(fitting) == 1)
        return found;
    AUTO_FREE char *meanings = words_listed(fitting);
    const char *nearest = words_nearest(all, name);
    if (found)
        error_set(err, "--%s is ambiguous; it could be %s", name, meanings);
    else if (nearest)
        error_set(err, "--%s is not a flag of torchrun; did you mean --%s?", name, nearest);
    else
        error_set(err, "--%s is not a flag of torchrun; the script's own flags go after it", name);
    return NULL;
}

static bool looks_like_flag(const char *word)
{
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]) && !strchr(word, ' ');
}

/* The value is `attached` to the flag, or else is the next word. */
static int take(struct flags *flags, const struct flag *flag, const char *attached,
                struct error *err)
{
    if (!flag->argument && attached)
        return error_set(err, "--%s takes no value", flag->name);
    if (!flag->argument || attached)
        return store(flags, flag, attached, err);
    if (!*flags->script || looks_like_flag(*flags->script))
        return error_set(err, "--%s needs a value", flag->name);
    return store(flags, flag, *flags->script++, err);
}

static int take_letters(struct flags *flags, const char *letters, struct error *err)
{
    EACH_FLAG(flag)
    {
        const char *rest = letters + 1;
        if (flag->letter != *letters)
            continue;
        if (flag->argument || !*rest)
            return take(flags, flag, *rest ? rest + (*rest == '=') : NULL, err);
        return store(flags, flag, NULL, err) < 0 ? -1 : take_letters(flags, rest, err);
    }
    return error_set(err, "-%c is not a flag of torchrun; --help lists them", *letters);
}

static int take_word(struct flags *flags, const char *word, struct error *err)
{
    if (word[1] != '-')
        return take_letters(flags, word + 1, err);
    const struct flag *flag = find_long(word + 2, err);
    const char *equals = strchr(word, '=');
    return flag ? take(flags, flag, equals ? equals + 1 : NULL, err) : -1;
}

int flags_parse(struct flags *flags, char **argv, struct error *err)
{
    *flags = (struct flags){.given = json_object(), .script = argv};
    while (*flags->script && flags->script[0][0] == '-' && flags->script[0][1]) {
        const char *word = *flags->script++;
        if (strcmp(word, "--") == 0)
            break;
        if (take_word(flags, word, err) < 0)
            return -1;
    }
    EACH_FLAG(flag)
    if (take_variable(flags, flag, err) < 0)
        return -1;
    return 0;
}

const char *flags_text(const struct flags *flags, const char *name, const char *fallback)
{
    const char *text = json_string_value(json_object_get(flags->given, name));
    return text ? text : fallback;
}

bool flags_on(const struct flags *flags, const char *name)
{
    return json_object_get(flags->given, name);
}

void flags_explain_unused(const struct flags *flags)
{
    EACH_FLAG(flag)
    if (flag->unused && flags_on(flags, flag->name))
        say("--%s has no meaning here: %s", flag->name, flag->help);
}

void flags_print_help(void)
{
    puts("Usage: [srun ...] dettrain launch [FLAG]... SCRIPT [ARG]...\n");
    EACH_FLAG(flag)
    {
        AUTO_FREE char *form = flag->letter ? xformat("-%c, ", flag->letter) : xstrdup("    ");
        xappend(&form, "--%s %s", flag->name, flag->argument ? flag->argument : "");
        printf("  %-36s %s%s\n", form, flag->unused ? "not needed: " : "", flag->help);
    }
    puts("\nFlags may be written with underscores, or as PET_ variables. See dettrain-launch(1).");
}

void flags_print_completion(const char *shell)
{
    AUTO_FREE char *names = NULL;
    const char *dashes = strcmp(shell, "tcsh") == 0 ? "" : "--";
    EACH_FLAG(flag)
    xappend(&names, "%s%s%s", names ? " " : "", dashes, flag->name);
    if (strcmp(shell, "bash") == 0)
        printf("complete -o default -W '%s' dettrain\n", names);
    else if (strcmp(shell, "zsh") == 0)
        printf("#compdef dettrain\ncompadd -- %s\n_files\n", names);
    else
        printf("complete dettrain 'c/--/(%s)/' 'p/*/f/'\n", names);
}
