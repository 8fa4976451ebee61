#include "compat/torchrun.h"

#include "compat/logs.h"
#include "compat/peers.h"
#include "compat/values.h"
#include "config/keys.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <arpa/inet.h>
#include <limits.h>
#include <math.h>
#include <string.h>

/* A timeout of zero is torchrun's "at once". */
static const double SHORTEST_S = 0.001;

struct torchrun {
    struct flags flags;
    struct settings settings;
    struct logs *logs;
    struct peers peers;
};

static void set(json_t *env, const char *name, const char *value)
{
    if (value)
        json_object_set_new(env, name, json_string_nocheck(value));
    else
        json_object_del(env, name);
}

static void set_gpus(json_t *env, const struct torchrun *run, int local_rank)
{
    const char *name =
        getenv("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
    /* A worker may drive several GPUs, so it sees all of the task's. */
    if (run->peers.task_is_node)
        set(env, "CUDA_VISIBLE_DEVICES", getenv("CUDA_VISIBLE_DEVICES"));
    if (!run->settings.virtual_local_rank)
        return;
    json_auto_t *gpus = value_split(json_text_at(env, name), ',');
    size_t count = json_array_size(gpus);
    AUTO_FREE char *own =
        count ? xstrdup(json_string_value(json_array_get(gpus, (size_t)local_rank % count)))
              : xformat("%d", local_rank);
    if (count || !json_at(env, name)) {
        set(env, name, own);
        set(env, "CUDA_VISIBLE_DEVICES", own);
    }
    set(env, "LOCAL_RANK", "0");
    set(env, "OMPI_COMM_WORLD_LOCAL_RANK", "0");
    set(env, "JAX_LOCAL_DEVICE_IDS", NULL);
    if (json_at(env, "SLURM_LOCALID"))
        set(env, "SLURM_LOCALID", "0");
}

static void set_variables(json_t *env, const struct torchrun *run, const struct worker_facts *facts)
{
    const struct settings *settings = &run->settings;
    set(env, "ROLE_NAME", settings->role);
    set(env, "TORCHELASTIC_SIGNALS_TO_HANDLE", settings->signal_names);
    if (settings->run_id)
        set(env, "TORCHELASTIC_RUN_ID", settings->run_id);
    if (!getenv("OMP_NUM_THREADS"))
        set(env, "OMP_NUM_THREADS", facts->local_size > 1 ? "1" : NULL);
    set_gpus(env, run, facts->local_rank);
}

static void *before_start(void *context, const struct worker_facts *facts, struct worker_plan *plan)
{
    struct torchrun *run = context;
    const struct settings *settings = &run->settings;
    peers_note_start(&run->peers, facts->run_dir);
    set_variables(plan->env, run, facts);

    /* Not the config's command: that is task 0's, and its braces are not literal. */
    json_auto_t *macros = json_pack("{so}", "local_rank", json_sprintf("%d", facts->local_rank));
    json_array_clear(plan->argv);
    json_array_extend(plan->argv, settings->program);
    JSON_EACH(argument, settings->arguments) {
        AUTO_FREE char *filled = value_substitute(json_string_value(argument), macros);
        json_array_append_new(plan->argv, json_string_nocheck(filled));
    }

    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    set(macros, "hostname", host);
    set(macros, "role_name", settings->role);
    json_object_set_new(macros, "rank", json_sprintf("%d", facts->rank));
    AUTO_FREE char *tag = value_substitute(settings->logs.prefix, macros);
    return worker_log_open(run->logs, facts, tag, plan);
}

/* For the record only. Braces are set apart, so that the config sees no placeholders. */
static void describe_words(json_t *command, const json_t *words)
{
    JSON_EACH(word, words) {
        const char *text = json_string_value(word);
        AUTO_FREE char *parted = xstrdup("");
        for (const char *pair; (pair = strstr(text, "{{")); text = pair + 1)
            xappend(&parted, "%.*s{ ", (int)(pair - text), text);
        xappend(&parted, "%s", text);
        json_array_append_new(command, json_from_message(parted));
    }
}

static json_t *name_after(const char *script)
{
    AUTO_FREE char *name = xstrdup(basename(script));
    char *extension = strrchr(name, '.');
    if (extension && strcmp(extension, ".py") == 0)
        *extension = '\0';
    return json_from_message(name[strspn(name, " \t\n")] ? name : "launch");
}

static void store(json_t *config, const char *path, json_t *value)
{
    key_store(key_find(path), config, value);
}

static void prefer_address(json_t *config, struct settings *settings)
{
    const char *address = settings->local_address;
    struct in6_addr parsed;
    if (inet_pton(AF_INET, address, &parsed) == 1)
        store(config, "resources.interfaces", json_pack("[s+]", address, "/32"));
    else if (inet_pton(AF_INET6, address, &parsed) == 1)
        store(config, "resources.interfaces", json_pack("[s+]", address, "/128"));
    else
        json_array_append_new(settings->notes,
                              json_string("a name as --local-addr has no meaning here: nodes use "
                                          "the addresses that connect"));
}

static struct experiment *build_experiment(struct torchrun *run, const char *script,
                                           struct error *err)
{
    struct settings *settings = &run->settings;
    json_auto_t *config =
        json_pack("{so s[] si sb}", "name", name_after(script), "command", "max_restarts",
                  settings->max_restarts < 0 ? 0 : settings->max_restarts, "max_restarts_given",
                  settings->max_restarts >= 0);
    describe_words(json_at(config, "command"), settings->program);
    describe_words(json_at(config, "command"), settings->arguments);
    store(config, "timeouts.rendezvous", json_real(fmax(settings->join_s, SHORTEST_S)));
    store(config, "timeouts.shutdown", json_real(fmax(settings->shutdown_s, SHORTEST_S)));
    if (settings->silence_s > 0)
        store(config, "timeouts.node", json_real(settings->silence_s));
    if (run->peers.task_is_node || !settings->workers_counted)
        store(config, "resources.slots_per_node", json_integer(settings->workers));
    if (settings->local_address)
        prefer_address(config, settings);
    return experiment_from_config(config, err);
}

static void explain_unused(const struct torchrun *run)
{
    flags_explain_unused(&run->flags);
    JSON_EACH(note, run->settings.notes)
        say("%s", json_string_value(note));
}

static int take_part(struct torchrun *run, const char *command)
{
    const struct settings *settings = &run->settings;
    const char *join_dir = run->peers.join_dir;
    struct error err;
    struct experiment *experiment = build_experiment(run, *run->flags.script, &err);
    if (run->peers.speaks)
        explain_unused(run);
    const struct worker_hooks hooks = {.before_start = before_start,
                                       .on_output = worker_log_write,
                                       .on_end = worker_log_close,
                                       .context = run};
    AUTO_FREE char *identity =
        xformat("%d:%d %s", settings->min_nodes, settings->max_nodes, settings->role);
    struct agent_options options = {.launch = run->peers.launch,
                                    .command = command,
                                    .identity = identity,
                                    .experiment = experiment,
                                    .problem = err.text,
                                    .output_dir = join_dir ? join_dir : run->peers.output_dir,
                                    .join = join_dir != NULL,
                                    .accept_changes = flags_on(&run->flags, "accept-changes"),
                                    .reruns = true,
                                    .slots = run->peers.task_is_node ? settings->workers : 0,
                                    .own_node = run->peers.task_is_node,
                                    .min_tasks = run->peers.min_tasks,
                                    .last_call_s = settings->last_call_s,
                                    .hooks = &hooks,
                                    .passed_signals = &settings->signals};
    int status = agent_run(&options);
    experiment_destroy(experiment);
    return status;
}

/* The agent has task 0 speak for all, and ends the other tasks. A fault that may be this task's
 * alone is said here. */
static int refuse(const struct torchrun *run, const struct launch *launch, const char *command,
                  const char *problem)
{
    if (launch->task > 0 && (run->settings.fault_is_local || flags_on(&run->flags, "node-rank")))
        say("task %d: %s", launch->task, problem);
    struct agent_options options = {.launch = *launch,
                                    .command = command,
                                    .problem = problem,
                                    .output_dir = flags_text(&run->flags, "output", NULL)};
    return agent_run(&options);
}

static bool answer_question(const struct flags *flags)
{
    const char *shell = flags_text(flags, "print-completion", NULL);
    if (flags_on(flags, "help"))
        flags_print_help();
    else if (shell)
        flags_print_completion(shell);
    return shell || flags_on(flags, "help");
}

int torchrun_run(char **words, const struct launch *launch, const char *command,
                 bool (*run_is_live)(const char *dir))
{
    /* Never freed: a storage lane that is stuck may still be using it when we return. */
    static struct torchrun run;
    struct error err;
    bool parsed = flags_parse(&run.flags, words, &err) == 0;
    if (answer_question(&run.flags))
        return STATUS_DONE;
    if (!parsed || settings_read(&run.settings, &run.flags, &err) < 0)
        return refuse(&run, launch, command, err.text);
    run.logs = logs_create(&run.settings.logs, &err);
    run.settings.fault_is_local = !run.logs;
    if (!run.logs)
        return refuse(&run, launch, command, err.text);

    run.peers.output_dir = flags_text(&run.flags, "output", NULL);
    run.peers.run_is_live = run_is_live;
    int status = peers_find(&run.peers, &run.settings, launch);
    if (status == STATUS_DONE)
        status = take_part(&run, command);
    peers_leave(&run.peers);
    return status;
}
