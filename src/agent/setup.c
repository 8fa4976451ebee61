/* The config's `setup` command. The leader gives out no slot until it has run on every node. */
#include "agent/group.h"
#include "config/command.h"
#include "loop/child.h"
#include "util/alloc.h"
#include "util/json.h"

#include <signal.h>

struct setup {
    struct agent *agent;
    struct keeper *keeper;
    struct output *outputs[2];
    char *fault;
};

static void finish(void *context)
{
    struct setup *setup = context;
    struct agent *agent = setup->agent;
    output_destroy(setup->outputs[0]);
    output_destroy(setup->outputs[1]);
    agent_tell_leader(agent,
                      json_pack("{ss so*}", "type", "ready", "fault",
                                setup->fault ? json_from_message(setup->fault) : NULL),
                      NULL, 0);
    agent->setup = NULL;
    free(setup->fault);
    free(setup);
    if (agent->finishing)
        recorder_sync(agent->recorder, NULL, NULL);
}

static void on_program_exit(void *context, const struct keeper_exit *exit)
{
    struct setup *setup = context;
    if (exit->unstartable)
        setup->fault = xstrdup(exit->unstartable);
    else if (exit->wait_status != 0)
        setup->fault = child_describe_status(exit->wait_status);
}

void setup_start(struct agent *agent)
{
    struct setup *setup = xcalloc(1, sizeof *setup);
    setup->agent = agent;
    agent->setup = setup;
    json_auto_t *env = worker_base_environment();
    command_apply_variables(agent->experiment, env);
    json_auto_t *argv = command_setup_argv(agent->experiment);
    struct keeper_spec spec = {.argv = argv,
                               .env = env,
                               .stdio = {-1, -1, -1},
                               .extra_fd = -1,
                               .on_exit = on_program_exit,
                               .on_empty = finish,
                               .context = setup};
    struct error err;
    for (int fd = 1; fd <= 2; fd++) {
        struct output_spec output = {
            agent->console, agent->recorder, {0, 0, agent->id, fd}, .tag = "[setup] "};
        setup->outputs[fd - 1] = output_create(&output, &spec.stdio[fd], &err);
    }
    if (setup->outputs[0] && setup->outputs[1])
        setup->keeper = keeper_start(&spec, &err);
    release_descriptor(&spec.stdio[1]);
    release_descriptor(&spec.stdio[2]);
    if (!setup->keeper) {
        setup->fault = xstrdup(err.text);
        finish(setup);
    }
}

void setup_resume_output(struct setup *setup)
{
    for (int i = 0; setup && i < 2; i++)
        output_resume(setup->outputs[i]);
}

void setup_kill(struct setup *setup)
{
    if (setup)
        keeper_signal(setup->keeper, SIGKILL);
}
