#include "compat/settings.h"

#include "cluster/allocation.h"
#include "compat/values.h"
#include "config/words.h"
#include "util/alloc.h"
#include "util/json.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

enum { NODES_MAX = 100000, WORKERS_MAX = 4096, STATIC_PORT = 29500, DYNAMIC_PORT = 29400 };

static const char RUN_PATH[] = "import runpy, sys; del sys.argv[0]; "
                               "sys.path[:] = filter(None, sys.path); "
                               "runpy.run_path(sys.argv[0], run_name='__main__')";

/* Takes `text`. */
static void note(struct settings *settings, char *text)
{
    json_array_append_new(settings->notes, json_from_message(text));
    free(text);
}

static const char *unless_empty(const char *text)
{
    return text && *text ? text : NULL;
}

static int read_nodes(struct settings *settings, const char *text, struct error *err)
{
    if (!text)
        return 0;
    const char *colon = strchr(text, ':');
    AUTO_FREE char *first = xformat("%.*s", (int)strcspn(text, ":"), text);
    if (value_number("", first, 1, NODES_MAX, &settings->min_nodes, NULL) < 0 ||
        value_number("", colon ? colon + 1 : text, settings->min_nodes, NODES_MAX,
                     &settings->max_nodes, NULL) < 0)
        return error_set(err, "--nnodes is '%s', but must be N or MIN:MAX, from 1 up to %d", text,
                         NODES_MAX);
    return 0;
}

static int read_workers(struct settings *settings, const char *text, struct error *err)
{
    if (strcmp(text, "xpu") == 0)
        return error_set(err, "--nproc-per-node cannot count XPUs; give their number");
    settings->workers_counted = words_have("auto cpu gpu", text);
    if (!settings->workers_counted)
        return value_number("--nproc-per-node", text, 1, WORKERS_MAX, &settings->workers, err);

    json_auto_t *self = json_object();
    allocation_describe(self);
    size_t gpus =
        json_array_size(json_at(self, getenv("CUDA_VISIBLE_DEVICES") ? "gpus" : "devices"));
    settings->fault_is_local = !gpus && strcmp(text, "gpu") == 0;
    if (settings->fault_is_local)
        return error_set(err, "--nproc-per-node is gpu, but this task has no GPU");
    bool by_gpu = gpus && strcmp(text, "cpu") != 0;
    settings->workers = (int)(by_gpu ? gpus : json_array_size(json_at(self, "cpus")));
    return 0;
}

static int read_rendezvous_config(struct settings *settings, const char *text, struct error *err)
{
    double interval_s = 0;
    double attempts = 0;
    const struct {
        const char *key;
        double *value;
    } known[] = {
        {"join_timeout", &settings->join_s},           {"timeout", &settings->join_s},
        {"last_call_timeout", &settings->last_call_s}, {"keep_alive_interval", &interval_s},
        {"keep_alive_max_attempt", &attempts},
    };
    json_auto_t *pairs = value_split(text, ',');
    JSON_EACH(pair, pairs) {
        json_auto_t *parts = value_split(json_string_value(pair), '=');
        const char *key = unless_empty(json_string_value(json_array_get(parts, 0)));
        const char *value = json_string_value(json_array_get(parts, 1));
        if (!key || !unless_empty(value))
            return error_set(err, "--rdzv-conf must be a list such as KEY=VALUE,KEY=VALUE");
        size_t i = 0;
        while (i < COUNT_OF(known) && strcmp(known[i].key, key) != 0)
            i++;
        AUTO_FREE char *label = xformat("%s of --rdzv-conf", key);
        if (i == COUNT_OF(known))
            note(settings, xformat("%s has no meaning here: no rendezvous server is used", label));
        else if (value_seconds(label, value, known[i].value, err) < 0)
            return -1;
    }
    if (interval_s > 0 || attempts > 0)
        settings->silence_s = (interval_s > 0 ? interval_s : 5) * (attempts > 0 ? attempts : 3);
    return 0;
}

static int read_endpoint(struct settings *settings, const struct flags *flags, bool is_static,
                         struct error *err)
{
    const char *endpoint = unless_empty(flags_text(flags, "rdzv-endpoint", NULL));
    const char *address = flags_text(flags, "master-addr", NULL);
    const char *port = flags_text(flags, "master-port", NULL);
    if ((address || port) && (endpoint || !is_static))
        note(settings, xstrdup("--master-addr and --master-port count only for the static "
                               "backend without --rdzv-endpoint, as in torchrun"));
    settings->endpoint_port = is_static ? STATIC_PORT : DYNAMIC_PORT;
    if (!endpoint && is_static && port &&
        value_number("--master-port", port, 0, UINT16_MAX, &settings->endpoint_port, err) < 0)
        return -1;
    AUTO_FREE char *joined = is_static && address && !endpoint
                                 ? xformat("%s:%d", address, settings->endpoint_port)
                                 : NULL;
    if (!endpoint && !joined)
        return 0;
    settings->endpoint_host =
        value_endpoint(endpoint ? endpoint : joined, &settings->endpoint_port, err);
    return settings->endpoint_host ? 0 : -1;
}

static int read_rendezvous(struct settings *settings, const struct flags *flags, struct error *err)
{
    settings->local_address = unless_empty(flags_text(flags, "local-addr", NULL));
    settings->standalone = flags_on(flags, "standalone");
    if (read_rendezvous_config(settings, flags_text(flags, "rdzv-conf", ""), err) < 0)
        return -1;
    if (settings->standalone && settings->min_nodes > 1)
        return error_set(err, "--standalone means one node, but --nnodes asks for %d",
                         settings->min_nodes);
    if (settings->standalone)
        return 0;

    settings->run_id = unless_empty(flags_text(flags, "rdzv-id", NULL));
    bool is_static = strcmp(flags_text(flags, "rdzv-backend", "static"), "static") == 0;
    const char *rank = flags_text(flags, "node-rank", NULL);
    int last = (settings->max_nodes ? settings->max_nodes : NODES_MAX) - 1;
    if (rank && !is_static)
        note(settings, xstrdup("--node-rank counts only for the static backend, as in torchrun"));
    else if (rank && value_number("--node-rank", rank, 0, last, &settings->node_rank, err) < 0)
        return -1;
    return read_endpoint(settings, flags, is_static, err);
}

/* By the order of PATH, so that an active environment wins whichever name it has. */
static json_t *find_python(struct error *err)
{
    static const char *const names[] = {"python", "python3"};
    const char *chosen = unless_empty(getenv("PYTHON_EXEC"));
    if (chosen)
        return json_string_nocheck(chosen);
    const char *search = getenv("PATH");
    json_auto_t *dirs = value_split(search ? search : "/usr/bin", ':');
    JSON_EACH(dir, dirs)
        for (size_t i = 0; i < COUNT_OF(names) && json_string_length(dir); i++) {
            AUTO_FREE char *path = xformat("%s/%s", json_string_value(dir), names[i]);
            struct stat status;
            if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0)
                return json_string_nocheck(path);
        }
    error_set(err, "PATH has no python or python3; activate an environment, or set PYTHON_EXEC");
    return NULL;
}

static int read_command(struct settings *settings, const struct flags *flags, struct error *err)
{
    char **words = flags->script;
    if (!*words || !**words)
        return error_set(err, "usage: dettrain launch [FLAG]... SCRIPT [ARG]...");
    bool run_path = flags_on(flags, "run-path");
    bool module = flags_on(flags, "module") && !run_path;
    bool direct = flags_on(flags, "no-python") && !run_path;
    if (direct && module)
        return error_set(err, "--module needs Python, so it cannot go with --no-python");
    json_t *first = direct ? json_string_nocheck(*words++) : find_python(err);
    settings->fault_is_local = !first;
    if (!first)
        return -1;
    settings->program =
        json_pack("[o s* s* s* s*]", first, direct ? NULL : "-u", module ? "-m" : NULL,
                  run_path ? "-c" : NULL, run_path ? RUN_PATH : NULL);
    /* argparse takes this for its own. */
    char **separator =
        flags->script[1] && strcmp(flags->script[1], "--") == 0 ? flags->script + 1 : NULL;
    for (; *words; words++)
        if (words != separator)
            json_array_append_new(settings->arguments, json_string_nocheck(*words));
    return 0;
}

static int signal_to_handle(const char *name)
{
    static const struct {
        const char *name;
        int number;
    } known[] = {{"SIGTERM", SIGTERM}, {"SIGINT", SIGINT},   {"SIGHUP", SIGHUP},
                 {"SIGQUIT", SIGQUIT}, {"SIGUSR1", SIGUSR1}, {"SIGUSR2", SIGUSR2},
                 {"SIGALRM", SIGALRM}, {"SIGXCPU", SIGXCPU}, {"SIGURG", SIGURG}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(known[i].name, name) == 0)
            return known[i].number;
    return 0;
}

static int read_stopping(struct settings *settings, const struct flags *flags, struct error *err)
{
    settings->signal_names =
        flags_text(flags, "signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT");
    json_auto_t *names = value_split(settings->signal_names, ',');
    sigemptyset(&settings->signals);
    JSON_EACH(name, names) {
        int number = signal_to_handle(json_string_value(name));
        if (number)
            sigaddset(&settings->signals, number);
        else
            note(settings, xformat("--signals-to-handle: '%s' cannot stop a run, and is left out",
                                   json_string_value(name)));
    }
    const char *restarts = flags_text(flags, "max-restarts", NULL);
    if (restarts &&
        value_number("--max-restarts", restarts, 0, INT_MAX, &settings->max_restarts, err) < 0)
        return -1;
    const char *limit =
        flags_text(flags, "shutdown-timeout", getenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT"));
    return limit ? value_seconds("--shutdown-timeout", limit, &settings->shutdown_s, err) : 0;
}

static int read_logs(struct settings *settings, const struct flags *flags, struct error *err)
{
    static const char *const filters[] = {"duplicate-stdout-filters", "duplicate-stderr-filters"};
    struct log_settings *logs = &settings->logs;
    logs->dir = unless_empty(flags_text(flags, "log-dir", NULL));
    logs->prefix = unless_empty(flags_text(flags, "log-line-prefix-template", NULL));
    if (!logs->prefix)
        logs->prefix = unless_empty(getenv("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE"));
    if (!logs->prefix)
        logs->prefix = "[${role_name}${local_rank}]:";
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        if (flags_on(flags, filters[i]))
            logs->filters[i] = value_words(flags_text(flags, filters[i], ""));

    logs->shown_ranks = json_object();
    json_auto_t *ranks = value_split(flags_text(flags, "local-ranks-filter", ""), ',');
    JSON_EACH(item, ranks) {
        int rank;
        if (value_number("a rank of --local-ranks-filter", json_string_value(item), 0, INT_MAX,
                         &rank, err) < 0)
            return -1;
        AUTO_FREE char *key = xformat("%d", rank);
        json_object_set(logs->shown_ranks, key, json_true());
    }
    logs->redirects = value_streams("--redirects", flags_text(flags, "redirects", "0"), err);
    logs->tee = value_streams("--tee", flags_text(flags, "tee", "0"), err);
    return logs->redirects && logs->tee ? 0 : -1;
}

static void note_variables(struct settings *settings)
{
    if (getenv("TORCHELASTIC_HEALTH_CHECK_PORT"))
        note(settings, xstrdup("TORCHELASTIC_HEALTH_CHECK_PORT has no meaning here: "
                               "ask `dettrain status`"));
    const char *timer = getenv("TORCHELASTIC_ENABLE_FILE_TIMER");
    if (timer && strcmp(timer, "1") == 0)
        note(settings, xstrdup("TORCHELASTIC_ENABLE_FILE_TIMER has no meaning here: "
                               "no timer server is started"));
}

int settings_read(struct settings *settings, const struct flags *flags, struct error *err)
{
    *settings = (struct settings){.max_restarts = -1,
                                  .node_rank = -1,
                                  .join_s = 600,
                                  .last_call_s = 30,
                                  .shutdown_s = 30,
                                  .arguments = json_array(),
                                  .role = flags_text(flags, "role", "default"),
                                  .virtual_local_rank = flags_on(flags, "virtual-local-rank"),
                                  .notes = json_array()};
    note_variables(settings);
    if (read_nodes(settings, flags_text(flags, "nnodes", NULL), err) < 0 ||
        read_workers(settings, flags_text(flags, "nproc-per-node", "1"), err) < 0 ||
        read_rendezvous(settings, flags, err) < 0 || read_stopping(settings, flags, err) < 0 ||
        read_logs(settings, flags, err) < 0)
        return -1;
    return read_command(settings, flags, err);
}
