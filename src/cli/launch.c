/* dettrain launch [torchrun's flags] SCRIPT [ARG]... */
#include "cli/launch.h"

#include "cli/options.h"
#include "compat/torchrun.h"
#include "util/alloc.h"
#include "util/say.h"

static int run(const struct flags *flags, const struct launch *launch, const char *command,
               struct error *err)
{
    if (flags_on(flags, "help"))
        flags_print_help();
    else if (flags_on(flags, "print-completion"))
        flags_print_completion(flags_text(flags, "print-completion", ""));
    else
        return torchrun_run(flags, launch, command, err);
    return STATUS_DONE;
}

int cmd_launch(int argc, char **argv)
{
    struct error err;
    struct launch launch;
    if (launch_detect(&launch, &err) < 0) {
        say("%s", err.text);
        return STATUS_USAGE;
    }
    AUTO_FREE char *command = xformat("dettrain launch ... %s", argv[argc - 1]);
    struct flags flags;
    int status = flags_parse(&flags, argv + 1, &err) < 0 ? -1 : run(&flags, &launch, command, &err);
    json_decref(flags.given);
    if (status < 0)
        say("%s", err.text);
    return status < 0 ? STATUS_USAGE : status;
}
