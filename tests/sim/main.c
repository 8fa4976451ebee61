/* The simulator's command line. README says what it checks. */
#include "util/alloc.h"
#include "world.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

static const char USAGE[] = "Usage: sim [--seed FIRST] [--count N] [--nodes N] [--slots PER_NODE] "
                            "[--trace] [--keep-going]\n"
                            "           [--lie cached-lookup|early-sync]\n";

static const char *const LIES[] = {
    [LIE_NONE] = "none", [LIE_CACHED_LOOKUP] = "cached-lookup", [LIE_EARLY_SYNC] = "early-sync"};

struct options {
    struct settings settings;
    int first, count;
    bool traced, keeps_going;
};

static _Noreturn void refuse(void)
{
    fputs(USAGE, stderr);
    exit(STATUS_USAGE);
}

static int number_in(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || end == text || number < 0 || number > INT32_MAX / 2)
        refuse();
    return (int)number;
}

static enum lie lie_in(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(LIES); i++)
        if (strcmp(text, LIES[i]) == 0)
            return (enum lie)i;
    refuse();
}

static struct options parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"seed", required_argument, NULL, 's'},  {"count", required_argument, NULL, 'c'},
        {"nodes", required_argument, NULL, 'n'}, {"slots", required_argument, NULL, 'p'},
        {"lie", required_argument, NULL, 'l'},   {"trace", no_argument, NULL, 't'},
        {"keep-going", no_argument, NULL, 'k'},  {0}};
    struct options options = {.count = 500};
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (letter == 's')
            options.first = number_in(optarg);
        else if (letter == 'c')
            options.count = number_in(optarg);
        else if (letter == 'n')
            options.settings.nodes = number_in(optarg);
        else if (letter == 'p')
            options.settings.slots = number_in(optarg);
        else if (letter == 'l')
            options.settings.lie = lie_in(optarg);
        else if (letter == '?')
            refuse();
        options.traced |= letter == 't';
        options.keeps_going |= letter == 'k';
    }
    if (optind < argc)
        refuse();
    return options;
}

/* In a child, so that a crash too names its seed. Leaves *seed, which is shared, at the one that
 * failed. */
static bool run_seeds(int *seed, int end, const struct settings *settings, bool traced)
{
    pid_t child = fork();
    if (child == 0) {
        for (; *seed < end; ++*seed)
            world_run((uint32_t)*seed, settings, traced);
        exit(EXIT_SUCCESS);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int main(int argc, char **argv)
{
    struct options options = parse(argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    int *seed = mmap(NULL, sizeof *seed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (seed == MAP_FAILED)
        return EXIT_FAILURE;
    int end = options.first + options.count;
    int failures = 0;
    for (*seed = options.first; !run_seeds(seed, end, &options.settings, options.traced); ++*seed) {
        int failed = *seed;
        if (failed == end) {
            puts("a process failed as it exited, after its last seed");
            return EXIT_FAILURE;
        }
        if (!options.traced && !options.keeps_going)
            run_seeds(seed, failed + 1, &options.settings, true);
        printf("seed %d failed\n", failed);
        if (!options.keeps_going)
            return EXIT_FAILURE;
        failures++;
    }
    printf("%d of %d seeds passed\n", options.count - failures, options.count);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
