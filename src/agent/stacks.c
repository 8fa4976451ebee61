/* Dumping a group's stacks into its workers' stderr: see stacks_main.c. */
#include "agent/errand.h"
#include "agent/group.h"
#include "loop/child.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

static const double DUMP_LIMIT_S = 20;

static void on_dumped(void *context, int wait_status, const char *output)
{
    (void)wait_status;
    struct worker *worker = context;
    worker->dump = NULL;
    free(worker->native_stack);
    worker->native_stack = xstrdup(output);
    output_interject(worker->outputs[1], output);
    group_end_errand(worker->group);
}

void stacks_dump(struct group *group, bool force)
{
    AUTO_FREE char *program = child_libexec_path("stacks");
    for (struct worker *worker = group->workers; worker < group->workers + group->worker_count;
         worker++) {
        pid_t pid = worker->keeper ? keeper_program_pid(worker->keeper) : 0;
        if (!pid || worker->dump || group->ending)
            continue;
        json_auto_t *argv = json_pack("[o o s*]", json_string_nocheck(program),
                                      json_sprintf("%d", pid), force ? "force" : NULL);
        group->errands++;
        worker->dump = errand_start(argv, NULL, DUMP_LIMIT_S, on_dumped, worker);
    }
}
