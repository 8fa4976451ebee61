/* The agent's life: finding the leader, carrying out its commands, and leaving nothing behind. */
#include "agent/group.h"
#include "agent/leader.h"
#include "agent/patterns.h"
#include "agent/warm.h"
#include "cluster/address.h"
#include "cluster/allocation.h"
#include "cluster/process.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

/* How long a task whose config is bad looks for a leader whose config is good. */
static const double DOUBTFUL_PATIENCE_S = 1;
static const double FINISH_LIMIT_S = 60;

static bool has_written_all(const struct agent *agent)
{
    return !agent->groups && !agent->setup && mpi_servers_are_gone(agent) && warm_is_gone(agent) &&
           (!agent->recorder || recorder_is_idle(agent->recorder)) && lane_is_idle(agent->storage);
}

static bool is_wound_up(const struct agent *agent)
{
    return has_written_all(agent) && leader_is_done(agent->leader);
}

void agent_on_progress(void *context)
{
    struct agent *agent = context;
    groups_resume_output(agent);
    uplink_on_progress(agent->uplink);
    if (!agent->finishing || !has_written_all(agent))
        return;
    /* Closing the link tells the leader that all we had is written. */
    uplink_close(agent->uplink);
    leader_wind_up(agent->leader);
    if (is_wound_up(agent) && console_backlog(agent->console) == 0)
        loop_quit();
}

static void give_up_waiting(void *context)
{
    /* A reader such as a pager may take its time. */
    if (!is_wound_up(context))
        loop_quit();
}

void agent_finish(struct agent *agent, int status)
{
    if (agent->finishing)
        return;
    agent->finishing = true;
    agent->status = status;
    watch_after(agent->finish_limit,
                agent->experiment ? agent->experiment->timeouts.shutdown_s : FINISH_LIMIT_S);
    rendezvous_end(agent->rendezvous);
    groups_kill_all(agent);
    setup_kill(agent->setup);
    mpi_servers_stop(agent);
    warm_stop(agent);
    if (agent->recorder)
        recorder_sync(agent->recorder, NULL, NULL);
    agent_on_progress(agent);
}

static int settle_in(struct agent *agent, struct error *err)
{
    agent->experiment = experiment_from_config(json_at(agent->welcome, "config"), err);
    if (!agent->experiment || sessions_open(agent, err) < 0)
        return -1;
    agent->patterns = patterns_create(agent->experiment);
    agent->recorder = recorder_create(agent->dir, json_int_at(agent->welcome, "epoch"), agent->id,
                                      agent_on_progress, agent);
    /* A batch job's output goes to a file, and blocks only when the batch host has died. */
    const char *kind = getenv("ENVIRONMENT");
    if (kind && strcmp(kind, "BATCH") == 0 && agent->options->launch.launcher == LAUNCHER_SRUN)
        console_set_patience(agent->console, agent->experiment->timeouts.node_s);
    if (agent->options->join && agent->options->launch.task == 0)
        say("joined the run in %s", agent->dir);
    return 0;
}

static void on_welcome(struct agent *agent, const struct frame *frame)
{
    struct error err;
    bool is_first = !agent->welcome;
    if (is_first) {
        agent->welcome = json_incref(frame->head);
        agent->dir = json_text_at(agent->welcome, "dir");
    }
    json_object_set(agent->welcome, "epoch", json_at(frame->head, "epoch"));
    agent->id = json_int_at(frame->head, "agent");
    if (is_first && settle_in(agent, &err) < 0) {
        say("%s: %s", json_text_at(agent->record, "host"), err.text);
        agent_finish(agent, STATUS_FAILED);
        return;
    }
    uplink_on_welcome(agent->uplink);
    if (json_true_at(frame->head, "runs_setup"))
        setup_start(agent);
    if (json_true_at(frame->head, "hosts_mpi"))
        mpi_servers_prepare(agent);
}

static void on_address(struct agent *agent, const struct frame *frame)
{
    json_object_set(agent->welcome, "address", json_at(frame->head, "address"));
}

static void on_end(struct agent *agent, const struct frame *frame)
{
    if (json_at(frame->head, "text"))
        say("%s", json_text_at(frame->head, "text"));
    agent_finish(agent, json_int_at(frame->head, "status"));
}

static const struct {
    const char *type;
    void (*to_agent)(struct agent *agent, const struct frame *frame);
    void (*to_group)(struct group *group, const struct frame *frame);
} COMMANDS[] = {
    {"welcome", .to_agent = on_welcome},
    {"end", .to_agent = on_end},
    {"address", .to_agent = on_address},
    {"dump", .to_group = group_on_dump},
    {"start", .to_agent = group_start},
    {"hold", .to_agent = shelf_hold},
    {"write", .to_agent = shelf_write},
    {"stop", .to_group = group_on_stop},
    {"stop_at", .to_group = group_on_stop_at},
    {"kill", .to_group = group_on_kill},
    {"exchanged", .to_group = group_on_exchanged},
};

void agent_obey(struct agent *agent, const struct frame *frame)
{
    for (size_t i = 0; i < COUNT_OF(COMMANDS) && !agent->finishing; i++) {
        if (!json_text_is(frame->head, "type", COMMANDS[i].type))
            continue;
        struct group *group = group_find(agent, json_int_at(frame->head, "trial"),
                                         json_int_at(frame->head, "attempt"));
        if (COMMANDS[i].to_agent)
            COMMANDS[i].to_agent(agent, frame);
        else if (group)
            COMMANDS[i].to_group(group, frame);
    }
}

static void on_rendezvous(void *context, struct link *link, int status, const char *text)
{
    struct agent *agent = context;
    if (text)
        say("%s", text);
    if (link)
        uplink_attach(agent->uplink, link, 0);
    else
        agent_finish(agent, status);
}

static json_t *describe_self(const struct agent_options *options)
{
    const struct launch *launch = &options->launch;
    json_t *record = process_identity();
    allocation_describe(record);
    const char *identity = options->identity ? options->identity : options->command;
    AUTO_FREE char *arguments =
        xformat("%016" PRIx64, (uint64_t)XXH3_64bits(identity, strlen(identity)));
    if (options->slots)
        json_object_set_new(record, "wants_slots", json_integer(options->slots));
    if (options->own_node)
        json_object_set_new(record, "own_node", json_true());
    json_object_update_new(
        record,
        json_pack(
            "{si si so* ss* ss ss ss ss* si so}", "task", launch->task, "tasks", launch->tasks,
            "guest", options->join ? json_true() : NULL, "slurm_node", getenv("SLURMD_NODENAME"),
            "launch", launch->id, "version", PACKAGE_VERSION, "arguments", arguments, "job",
            launch->job, "incarnation", launch->incarnation, "addresses",
            address_list(options->experiment ? options->experiment->resources.interfaces : NULL)));
    return record;
}

static void take_part(struct agent *agent)
{
    const struct agent_options *options = agent->options;
    if (options->join) {
        uplink_lose(agent->uplink);
        return;
    }
    if (options->launch.task > 0) {
        struct rendezvous_seeker seeker = {
            .record = agent->record,
            .timeout_s = options->experiment ? options->experiment->timeouts.rendezvous_s
                                             : DOUBTFUL_PATIENCE_S,
            .quiet_status = options->experiment ? 0 : STATUS_USAGE,
            .read_key = rundir_read_key,
            .fn = on_rendezvous,
            .context = agent,
        };
        rendezvous_seek(agent->rendezvous, &seeker);
        return;
    }
    struct error err;
    int status = options->experiment ? leader_start(agent, &err) : STATUS_USAGE;
    if (status != STATUS_DONE) {
        say("%s", options->experiment ? err.text : options->problem);
        rendezvous_refuse(agent->rendezvous, status, on_rendezvous, agent);
    }
}

static void release(struct agent *agent)
{
    rendezvous_destroy(agent->rendezvous);
    /* Past the limit, lanes may be stuck in what we would free. */
    if (agent->groups || !leader_is_done(agent->leader))
        return;
    leader_destroy(agent->leader);
    uplink_destroy(agent->uplink);
    patterns_destroy(agent->patterns);
    shelf_clear(agent);
    sessions_close(agent);
    mpi_servers_destroy(agent);
    warm_destroy(agent);
    recorder_destroy(agent->recorder);
    lane_destroy(agent->storage);
    console_destroy(agent->console);

    watch_destroy(agent->finish_limit);
    experiment_destroy(agent->experiment);
    json_decref(agent->code);
    json_decref(agent->welcome);
    json_decref(agent->record);
}

int agent_run(const struct agent_options *options)
{
    static struct agent agent;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    agent.options = options;
    agent.meeting = (struct meeting){
        options->output_dir ? options->output_dir : RUNDIR_DEFAULT_PARENT, &options->launch};
    if (options->meeting_place)
        agent.meeting.place = options->meeting_place;
    agent.rendezvous = rendezvous_create(&agent.meeting);
    agent.record = describe_self(options);
    uint64_t unique = 0;
    if (getentropy(&unique, sizeof unique) < 0)
        unique = (uint64_t)getpid();
    snprintf(agent.name, sizeof agent.name, "dettrain-%016" PRIx64, unique);
    agent.console = console_create(agent_on_progress, &agent);
    agent.storage = lane_create();
    lane_on_progress(agent.storage, agent_on_progress, &agent);
    agent.uplink = uplink_create(&agent);
    agent.finish_limit = watch_timer(give_up_waiting, &agent);

    take_part(&agent);
    signals_watch(&agent);
    loop_run();
    release(&agent);
    return agent.status;
}
