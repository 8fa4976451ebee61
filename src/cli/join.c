/* dettrain join */
#include "agent/agent.h"
#include "cli/commands.h"
#include "cli/reading.h"

static int join(const struct run_view *view, const void *context, struct error *err)
{
    struct agent_options options = {
        .command = "dettrain join", .output_dir = view->dir, .join = true};
    (void)context;
    if (launch_detect(&options.launch, err) < 0)
        return STATUS_USAGE;
    if (!reading_is_live(view->dir)) {
        error_set(err, "the run in %s is not running", view->dir);
        return STATUS_USAGE;
    }
    /* The journal says where the leader is. */
    options.launch.has_pmix = false;
    err->text[0] = '\0';
    return agent_run(&options);
}

int cmd_join(int argc, char **argv)
{
    return reading_run(argc, argv, "join DIR", (const struct cli_option[]){{0}}, join, NULL);
}
