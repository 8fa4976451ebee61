#include "cluster/advice.h"

#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <limits.h>
#include <string.h>

enum { CPUS_PER_GPU = 4 };

#define COUNTED(count) (count), (count) == 1 ? "" : "s"

char *advice_describe(const struct geometry *geometry)
{
    return xformat("%d node%s, %d task%s, %d slot%s (%d GPU%s, %d CPU%s)", COUNTED(geometry->nodes),
                   COUNTED(geometry->tasks), COUNTED(geometry->slots), COUNTED(geometry->gpus),
                   COUNTED(geometry->cpus));
}

/* The counts are each node's. */
static char *srun_line(int nodes, int tasks, int cpus, int gpus, const char *command)
{
    char *line = xformat("srun -N%d --ntasks-per-node=%d", nodes, tasks);
    cpus /= tasks;
    if (cpus > 0)
        xappend(&line, " --cpus-per-task=%d", cpus);
    if (gpus > 0)
        xappend(&line, " --gpus-per-node=%d", gpus);
    xappend(&line, " %s", command);
    return line;
}

static int cap_at_machine(int cpus)
{
    int online = (int)sysconf(_SC_NPROCESSORS_ONLN);
    return cpus < online ? cpus : online;
}

/* What the job holds on this node. */
static int granted_cpus(void)
{
    int cpus = launch_variable("SLURM_CPUS_ON_NODE");
    if (launch_variable("SLURM_CPUS_PER_TASK") > cpus)
        cpus = launch_variable("SLURM_CPUS_PER_TASK");
    return cap_at_machine(cpus);
}

/* A step without GPUs shows the job's only in the list that it inherits from the batch script. */
static int granted_gpus(void)
{
    int listed = 0;
    for (const char *at = getenv("SLURM_JOB_GPUS"); at && *at; at = strchr(at + 1, ','))
        listed++;
    return listed ? listed : launch_variable("SLURM_GPUS_ON_NODE");
}

static int wanted_cpus(const struct geometry *geometry, const struct launch *launch)
{
    if (launch->launcher == LAUNCHER_MPIRUN && !launch->job &&
        getenv("OMPI_MCA_orte_bound_at_launch"))
        return cap_at_machine(INT_MAX);
    int slots = geometry->tightest.slots;
    if (geometry->tightest.cpus >= slots || granted_cpus() >= slots)
        return granted_cpus();
    return cap_at_machine(slots * (geometry->tightest.gpus ? CPUS_PER_GPU : 1));
}

static void advise_on_cpus(const struct geometry *geometry, const struct launch *launch,
                           const char *command)
{
    int cpus = geometry->tightest.cpus;
    int gpus = geometry->tightest.gpus;
    int slots = geometry->tightest.slots;
    int wanted = wanted_cpus(geometry, launch);
    if (cpus >= wanted || (launch->launcher != LAUNCHER_MPIRUN && !launch->job))
        return;

    /* Where each task is a slot, fewer tasks would be another experiment. */
    int tasks = !gpus && geometry->tightest.tasks == slots ? slots : 1;
    bool exceeds_job = launch->job && wanted > granted_cpus();
    AUTO_FREE char *line = launch->launcher == LAUNCHER_MPIRUN && !exceeds_job
                               ? xformat("mpirun -n %d --bind-to none %s", launch->tasks, command)
                               : srun_line(geometry->nodes, tasks, wanted, gpus, command);
    int users = gpus ? gpus : slots;
    say("%s has only %d CPU%s for %d %s%s, which will slow training. Use%s:\n    %s",
        geometry->tightest.host, COUNTED(cpus), users, gpus ? "GPU" : "slot", users == 1 ? "" : "s",
        exceeds_job ? ", with the same options for any sbatch or salloc around it" : "", line);
}

static void advise_on_unnamed_gpus(const struct geometry *geometry, const struct launch *launch,
                                   const json_t *self, const char *command)
{
    int devices = (int)json_array_size(json_at(self, "devices"));
    int granted = granted_gpus();
    if (launch->job && (granted > 0 || devices > 0)) {
        AUTO_FREE char *line =
            srun_line(geometry->nodes, 1, granted_cpus(), granted > 0 ? granted : devices, command);
        say("this node has GPUs, but the tasks were given none. To train on them, use:\n    %s",
            line);
    } else if (devices > 0 && !getenv("CUDA_VISIBLE_DEVICES") && !json_at(self, "wants_slots")) {
        AUTO_FREE char *list = xstrdup("0");
        for (int i = 1; i < devices; i++)
            xappend(&list, ",%d", i);
        say("only GPUs named in CUDA_VISIBLE_DEVICES become slots. To train on all, use:\n"
            "    CUDA_VISIBLE_DEVICES=%s %s",
            list, command);
    }
}

void advice_give(const struct geometry *geometry, const struct launch *launch, const json_t *self,
                 const struct experiment *experiment, const char *command)
{
    int job_nodes = launch_variable("SLURM_JOB_NUM_NODES");
    if (launch->launcher == LAUNCHER_NONE && job_nodes > 1 && geometry->tasks == 1) {
        AUTO_FREE char *line = srun_line(job_nodes, 1, granted_cpus(), geometry->gpus, command);
        say("the job has %d nodes, but without srun dettrain runs on this one alone. Use:\n    %s",
            job_nodes, line);
        return;
    }
    advise_on_cpus(geometry, launch, command);
    if (geometry->gpus == 0)
        advise_on_unnamed_gpus(geometry, launch, self, command);
    if (geometry->idle_gpus && json_at(self, "wants_slots"))
        say("--nproc-per-node leaves %d GPU%s without a worker", COUNTED(geometry->idle_gpus));
    else if (geometry->idle_gpus)
        say("resources.slots_per_node leaves %d GPU%s idle", COUNTED(geometry->idle_gpus));
    int used = experiment->resources.slots_per_trial;
    if (used && !experiment->is_search && used < geometry->slots)
        say("resources.slots_per_trial leaves %d slot%s idle", COUNTED(geometry->slots - used));
}
