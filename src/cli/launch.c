/* dettrain launch [torchrun's flags] SCRIPT [ARG]... */
#include "cli/launch.h"

#include "cli/options.h"
#include "cli/reading.h"
#include "compat/torchrun.h"
#include "util/alloc.h"
#include "util/say.h"

int cmd_launch(int argc, char **argv)
{
    (void)argc;
    struct error err;
    struct launch launch;
    if (launch_detect(&launch, &err) < 0) {
        say("%s", err.text);
        return STATUS_USAGE;
    }
    AUTO_FREE char *command = options_quote(argv);
    return torchrun_run(argv + 1, &launch, command, reading_is_live);
}
