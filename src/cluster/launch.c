#include "cluster/launch.h"

#include "util/alloc.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

int launch_variable(const char *name)
{
    const char *text = getenv(name);
    char *end;
    long value = text ? strtol(text, &end, 10) : -1;
    return value < 0 || value > INT_MAX || end == text ? -1 : (int)value;
}

static void name_launch(struct launch *launch)
{
    static const char *const parts[] = {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT",
                                        "PMIX_NAMESPACE", "SLURM_STEP_ID"};
    /* mpirun starts its daemons as a step, so only some of its ranks have a step id. */
    size_t count = COUNT_OF(parts) - (launch->launcher == LAUNCHER_MPIRUN);
    AUTO_FREE char *text = xstrdup("");
    for (size_t i = 0; i < count; i++) {
        const char *value = getenv(parts[i]);
        xappend(&text, "%s/", value ? value : "");
    }
    snprintf(launch->id, sizeof launch->id, "%016" PRIx64,
             (uint64_t)XXH3_64bits(text, strlen(text)));
}

int launch_detect(struct launch *launch, struct error *err)
{
    int incarnation = launch_variable("SLURM_RESTART_COUNT");
    *launch = (struct launch){
        .tasks = 1,
        .has_pmix = getenv("PMIX_NAMESPACE") && launch_variable("PMIX_RANK") >= 0,
        .job = launch_variable("SLURM_JOB_ID") >= 0 ? getenv("SLURM_JOB_ID") : NULL,
        .incarnation = incarnation < 0 ? 0 : incarnation,
    };
    /* A batch script has SLURM_PROCID too, but no step. In a shell from `srun --pty`, nobody is
     * typing on the other tasks. */
    bool in_step = launch_variable("SLURM_STEP_ID") >= 0 && !getenv("SLURM_PTY_PORT");
    if (launch->has_pmix && getenv("OMPI_COMM_WORLD_SIZE")) {
        launch->launcher = LAUNCHER_MPIRUN;
        launch->task = launch_variable("PMIX_RANK");
        launch->tasks = launch_variable("OMPI_COMM_WORLD_SIZE");
    } else if (in_step) {
        launch->launcher = LAUNCHER_SRUN;
        launch->task = launch_variable(launch->has_pmix ? "PMIX_RANK" : "SLURM_PROCID");
        launch->tasks = launch_variable("SLURM_STEP_NUM_TASKS");
    }
    name_launch(launch);
    if (launch->task < 0 || launch->task >= launch->tasks)
        return error_set(err,
                         "the launcher's variables make this task %d of %d; check PMIX_RANK, "
                         "SLURM_PROCID and SLURM_STEP_NUM_TASKS",
                         launch->task, launch->tasks);
    return 0;
}
