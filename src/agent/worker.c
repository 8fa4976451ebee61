/* One worker: starting it, and judging its exit. */
#include "agent/group.h"
#include "agent/patterns.h"
#include "agent/warm.h"
#include "config/command.h"
#include "loop/child.h"

#include "store/metrics.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

void worker_init(struct worker *worker, struct group *group, int local_rank)
{
    *worker = (struct worker){
        .group = group,
        .slot = json_array_get(group->local_slots, (size_t)local_rank),
        .rank = json_int_at(group->start, "first_rank") + local_rank,
        .local_rank = local_rank,
        .page_fd = -1,
    };
    json_decref(worker_gpus(worker, &worker->device));
    int nodes_before = json_int_at(group->start, "node_index");
    JSON_EACH(run, json_at(group->start, "node_sizes")) {
        int nodes = (int)json_integer_value(json_array_get(run, 1));
        int earlier = nodes < nodes_before ? nodes : nodes_before;
        nodes_before -= earlier;
        if (json_integer_value(json_array_get(run, 0)) > local_rank) {
            worker->cross_size += nodes;
            worker->cross_rank += earlier;
        }
    }
}

void worker_clear(struct worker *worker)
{
    session_end(worker);
    if (worker->page)
        munmap(worker->page, sizeof *worker->page);
    release_descriptor(&worker->page_fd);
    free(worker->native_stack);
    free(worker->dump_tail);
}

int64_t worker_checks_passed(const struct worker *worker)
{
    return worker->page ? (int64_t)(atomic_load(&worker->page->stop_checks) / WORKER_ONE_CHECK) : 0;
}

int64_t worker_hold_at_check(struct worker *worker)
{
    if (!worker->page)
        return 0;
    return (int64_t)(atomic_fetch_or(&worker->page->stop_checks, WORKER_STOP_PENDING) /
                     WORKER_ONE_CHECK);
}

void worker_report_failure(struct worker *worker, const char *reason, const char *verdict,
                           bool primary)
{
    /* During a stop, its peers cannot reach the agreed step without it. */
    int64_t stop_at = worker->group->stop_at;
    int64_t passed = worker_checks_passed(worker);
    bool needed = stop_at < 0 ? passed > 0 : stop_at > 0 && passed <= stop_at;
    output_drain(worker->outputs[1]);
    AUTO_FREE char *last_words = tail_excerpt(&worker->stderr_tail);
    group_tell(worker->group, "worker_failed",
               json_pack("{so* si so ss sb sb}", "stderr",
                         *last_words ? json_from_message(last_words) : NULL, "rank", worker->rank,
                         "reason", json_from_message(reason), "verdict", verdict, "primary",
                         primary, "needed", needed));
}

static void report_exit(struct worker *worker, int status)
{
    AUTO_FREE char *last_words = tail_excerpt(&worker->stderr_tail);
    AUTO_FREE char *how = child_describe_status(status);
    AUTO_FREE char *reason =
        xformat("%s %s", WIFSIGNALED(status) ? "killed by" : "ended with", how);
    const char *memory = diagnosis_memory(last_words, status, worker->group->memory_kills);
    if (memory)
        xappend(&reason, "; %s", memory);
    /* Libraries answer a lost peer with an exit code, an abort or a broken pipe. */
    bool primary =
        WIFSIGNALED(status) && WTERMSIG(status) != SIGABRT && WTERMSIG(status) != SIGPIPE;
    bool peer_lost = !primary && worker->group->size > 1 && diagnosis_lost_peer(last_words);
    worker_report_failure(worker, reason, peer_lost ? "peer_lost" : "failed", primary);
}

static void on_program_exit(void *context, const struct keeper_exit *exit)
{
    struct worker *worker = context;
    /* Its last saves and its own verdict come first. */
    session_end(worker);
    output_drain(worker->outputs[1]);
    /* Slurm may signal a worker before its agent. */
    if (exit->after_stop_signal)
        group_tell(worker->group, "stop",
                   json_pack("{so}", "reason",
                             json_sprintf("a signal on %s",
                                          json_text_at(worker->group->agent->record, "host"))));
    worker->wait_status = exit->wait_status;
    worker->killed = exit->killed_by_us;
    worker->failed = exit->wait_status != 0 && !worker->killed;
    if (exit->unstartable)
        worker_report_failure(worker, exit->unstartable, "bad_input", true);
    else if (worker->failed)
        report_exit(worker, exit->wait_status);
    else if (worker->killed && diagnosis_has_traceback(&worker->stderr_tail))
        worker_report_failure(worker, "raised an exception, and had not yet exited", "failed",
                              false);
    else if (!worker->killed)
        group_tell(worker->group, "worker_done",
                   json_pack("{si sI}", "rank", worker->rank, "saves", (json_int_t)worker->saves));
    if (!worker->killed && !worker->failed)
        session_leave_collectives(worker);
}

static void close_outputs(struct worker *worker)
{
    for (int i = 0; i < 2; i++) {
        output_destroy(worker->outputs[i]);
        worker->outputs[i] = NULL;
    }
    scanner_destroy(worker->scanner);
    worker->scanner = NULL;
    const struct worker_hooks *hooks = worker->group->agent->options->hooks;
    if (hooks)
        hooks->on_end(worker->hook_state, worker->failed, worker->wait_status);
}

static void on_policy(void *context, const json_t *policy)
{
    struct worker *worker = context;
    group_tell(worker->group, "log_policy",
               json_pack("{sO sO?}", "name", json_at(policy, "name"), "action",
                         json_at(policy, "action")));
}

static void on_matched(void *context, json_t *report)
{
    struct worker *worker = context;
    struct group *group = worker->group;
    const char *name = json_text_at(report, "group");
    json_t *metrics = json_at(report, "metrics");
    json_t *step = json_at(report, "step");
    AUTO_FREE char *line =
        metrics_line(group->trial, json_integer_value(step), name, clock_wall_s(), metrics);
    recorder_add(group->agent->recorder, STREAM_METRICS,
                 (struct stream_source){group->trial, group->attempt, worker->rank, 0}, line,
                 strlen(line));
    json_t *value = json_object_get(metrics, group->agent->experiment->searcher.metric);
    if (value)
        group_tell_validation(group, report, value);
    group_note_progress(group, json_pack("{sO s{sO}}", "step", step, "metrics", name, metrics));
}

static void on_output(void *context, int fd, const char *bytes, size_t size)
{
    struct worker *worker = context;
    const struct worker_hooks *hooks = worker->group->agent->options->hooks;
    /* A dump is no sign of life. */
    if (fd == STDERR_FILENO && worker->dump_tail)
        tail_add(worker->dump_tail, bytes, size);
    else
        worker->output_bytes += (int64_t)size;
    if (fd == STDERR_FILENO && !worker->dump_tail)
        tail_add(&worker->stderr_tail, bytes, size);
    scanner_feed(worker->scanner, fd, bytes, size);
    if (hooks)
        hooks->on_output(worker->hook_state, fd, bytes, size);
}

static void on_tree_gone(void *context)
{
    struct worker *worker = context;
    worker->keeper = NULL;
    close_outputs(worker);
    group_check_ended(worker->group);
}

static int make_page(struct worker *worker, struct error *err)
{
    void *page = MAP_FAILED;
    worker->page_fd = memfd_create("dettrain-page", MFD_CLOEXEC);
    if (worker->page_fd >= 0 && ftruncate(worker->page_fd, sizeof *worker->page) == 0)
        page = mmap(NULL, sizeof *worker->page, PROT_READ | PROT_WRITE, MAP_SHARED, worker->page_fd,
                    0);
    if (page == MAP_FAILED)
        return error_sys(err, "cannot share memory with a worker");
    worker->page = page;
    return 0;
}

static json_t *command_for(const struct worker *worker, json_t *env)
{
    const struct group *group = worker->group;
    const struct experiment *experiment = group->agent->experiment;
    struct role role = command_role(experiment, worker->rank, group->size);
    json_object_update_new(env, json_pack("{ss so so}", "ROLE_NAME", role.name, "ROLE_RANK",
                                          json_sprintf("%d", worker->rank - role.first_rank),
                                          "ROLE_WORLD_SIZE", json_sprintf("%d", role.size)));
    json_auto_t *builtins = group_builtins(group);
    return command_argv(experiment, role.command, json_at(group->start, "hparams"), builtins, env);
}

static void consult_hooks(struct worker *worker, struct worker_plan *plan)
{
    const struct group *group = worker->group;
    const struct worker_hooks *hooks = group->agent->options->hooks;
    struct worker_facts facts = {.rank = worker->rank,
                                 .local_rank = worker->local_rank,
                                 .size = group->size,
                                 .local_size = (int)json_array_size(group->local_slots),
                                 .attempt = group->attempt,
                                 .restarts = json_int_at(group->start, "restarts"),
                                 .run_dir = group->agent->dir,
                                 .storage = group->agent->storage};
    if (hooks)
        worker->hook_state = hooks->before_start(hooks->context, &facts, plan);
}

int worker_start(struct worker *worker, struct error *err)
{
    const struct group *group = worker->group;
    const struct agent *agent = group->agent;
    json_auto_t *env = worker_environment(worker);
    json_auto_t *argv = command_for(worker, env);
    bool is_search = agent->experiment->is_search;
    AUTO_FREE char *tag = is_search         ? xformat("[%d:%d] ", group->trial, worker->rank)
                          : group->size > 1 ? xformat("[%d] ", worker->rank)
                                            : xstrdup("");
    struct worker_plan plan = {argv, env, {{.tag = tag}, {.tag = tag}}};
    consult_hooks(worker, &plan);
    bool has_metrics = worker->rank == json_int_at(agent->experiment->config, "metric_rank");
    worker->scanner =
        scanner_create(agent->patterns,
                       &(struct scanner_hooks){on_policy, has_metrics ? on_matched : NULL, worker});
    scanner_count_from(worker->scanner, json_int64_at(group->start, "reports_before"));

    struct keeper_spec spec = {
        .argv = argv,
        .env = env,
        .cpus = json_at(worker->slot, "cpus"),
        .stdio = {worker->rank == 0 && !is_search ? STDIN_FILENO : -1, -1, -1},
        .extra_fd = -1,
        .ignore_warning =
            agent->experiment->stop_signal != SIGUSR1 && !signals_pass_on(agent, SIGUSR1),
        .on_exit = on_program_exit,
        .on_empty = on_tree_gone,
        .context = worker};
    for (int fd = 1; fd <= 2; fd++) {
        struct output_spec output = {.console = plan.console[fd - 1].hidden ? NULL : agent->console,
                                     .recorder = agent->recorder,
                                     .source = {group->trial, group->attempt, worker->rank, fd},
                                     .tag = plan.console[fd - 1].tag,
                                     .tap = on_output,
                                     .context = worker};
        worker->outputs[fd - 1] = output_create(&output, &spec.stdio[fd], err);
    }
    if (worker->outputs[0] && worker->outputs[1] && make_page(worker, err) == 0)
        worker->keeper = warm_start(worker, &spec, err);
    release_descriptor(&spec.stdio[1]);
    release_descriptor(&spec.stdio[2]);
    if (!worker->keeper)
        close_outputs(worker);
    else if (worker->rank == 0)
        provenance_record(worker->group, argv, env);
    if (worker->keeper && agent->lease_until_s)
        keeper_renew(worker->keeper, agent->lease_until_s - clock_steady_s());
    return worker->keeper ? 0 : -1;
}
