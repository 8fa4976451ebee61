#include "cli/commands.h"
#include "cli/launch.h"
#include "util/alloc.h"
#include "util/say.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name, *operand, *help;
    int (*run)(int argc, char **argv);
} COMMANDS[] = {
    {"launch", "[FLAG]... SCRIPT", "run a script as torchrun would", cmd_launch},
    {"check", "EXP.yaml", "check a config, and show it with its defaults", cmd_check},
    {"join", "DIR", "add this task's slots to a live run", cmd_join},
    {"stop", "DIR", "have a run save and stop", cmd_stop},
    {"status", "DIR", "show a live or finished run", cmd_status},
    {"logs", "DIR", "print its workers' output", cmd_logs},
    {"metrics", "DIR", "print its metrics", cmd_metrics},
    {"checkpoints", "DIR", "list or verify its checkpoints", cmd_checkpoints},
};

static void print_usage(FILE *out)
{
    fprintf(out, "Usage: [srun ...] dettrain EXP.yaml [-o DIR] [--set KEY=VALUE]... [--test]\n\n");
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++) {
        AUTO_FREE char *form = xformat("%s %s", COMMANDS[i].name, COMMANDS[i].operand);
        fprintf(out, "  dettrain %-24s %s\n", form, COMMANDS[i].help);
    }
    fprintf(out, "\nEach form takes --help. The manual is dettrain(1) and dettrain.yaml(5).\n");
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return STATUS_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0) {
        print_usage(stdout);
        return STATUS_DONE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts(PACKAGE_STRING);
        return STATUS_DONE;
    }
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        if (strcmp(argv[1], COMMANDS[i].name) == 0)
            return COMMANDS[i].run(argc - 1, argv + 1);
    return cmd_run(argc, argv);
}

int main(int argc, char **argv)
{
    /* Else the first file that we open would stand in for a closed stdout. */
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    release_descriptor(&fd);

    int status = dispatch(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    say("cannot write the output: %s", strerror(errno));
    return STATUS_FAILED;
}
