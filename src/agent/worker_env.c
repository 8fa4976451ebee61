/* A worker's environment. dettrain(1) lists the variables. */
#include "agent/group.h"
#include "cluster/address.h"
#include "config/command.h"
#include "loop/child.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"

#include <fnmatch.h>
#include <glob.h>
#include <string.h>

/* Linux refuses to run a program with a longer variable. */
enum { VARIABLE_BYTES_MAX = 127 << 10 };

static bool matches_any(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

json_t *worker_base_environment(void)
{
    static const char *const launchers[] = {"PMIX_*",     "PMI_*",       "OMPI_*",
                                            "ORTE_*",     "PRTE_*",      "MPI_LOCAL*",
                                            "MV2_COMM_*", "SLURM_PMIX*", NULL};
    static const char *const tuning[] = {"OMPI_MCA_*", NULL};
    static const char *const launcher_tuning[] = {"OMPI_MCA_ess*",
                                                  "OMPI_MCA_orte_*",
                                                  "OMPI_MCA_pmix*",
                                                  "OMPI_MCA_initial_wdir",
                                                  "OMPI_MCA_mpi_oversubscribe",
                                                  "OMPI_MCA_num_procs",
                                                  "OMPI_MCA_shmem_RUNTIME*",
                                                  NULL};
    json_t *env = child_environment();
    const char *name;
    json_t *value;
    void *next;
    json_object_foreach_safe(env, next, name, value)
        if (matches_any(name, launchers) &&
            (!matches_any(name, tuning) || matches_any(name, launcher_tuning)))
            json_object_del(env, name);
    return env;
}

static void set(json_t *env, const char *name, const char *value)
{
    json_object_set_new_nocheck(env, name, json_string_nocheck(value));
}

static void set_number(json_t *env, const char *name, int64_t value)
{
    json_object_set_new(env, name, json_sprintf("%lld", (long long)value));
}

/* The user's own setting wins. */
static void suggest(json_t *env, const char *name, const char *value)
{
    if (!json_object_get(env, name))
        set(env, name, value);
}

struct number {
    const char *name;
    int value;
};

static void set_numbers(json_t *env, const struct number *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        set_number(env, numbers[i].name, numbers[i].value);
}

static void set_ranks(json_t *env, const struct worker *worker)
{
    const struct group *group = worker->group;
    int local_size = (int)json_array_size(group->local_slots);
    const struct number numbers[] = {
        {"RANK", worker->rank},
        {"WORLD_SIZE", group->size},
        {"LOCAL_RANK", worker->local_rank},
        {"LOCAL_WORLD_SIZE", local_size},
        {"GROUP_RANK", json_int_at(group->start, "node_index")},
        {"GROUP_WORLD_SIZE", group->node_count},
        {"ROLE_RANK", worker->rank},
        {"ROLE_WORLD_SIZE", group->size},
        {"MASTER_PORT", json_int_at(group->master, "port")},
        {"TORCHELASTIC_RESTART_COUNT", json_int_at(group->start, "restarts")},
        {"TORCHELASTIC_MAX_RESTARTS", group->agent->experiment->max_restarts},
        {"OMPI_COMM_WORLD_RANK", worker->rank},
        {"OMPI_COMM_WORLD_SIZE", group->size},
        {"OMPI_COMM_WORLD_LOCAL_RANK", worker->local_rank},
        {"OMPI_COMM_WORLD_LOCAL_SIZE", local_size},
        /* DeepSpeed's launcher adds these. */
        {"LOCAL_SIZE", local_size},
        {"CROSS_RANK", worker->cross_rank},
        {"CROSS_SIZE", worker->cross_size},
        {"DETTRAIN_TRIAL_ID", group->trial},
    };
    set_numbers(env, numbers, COUNT_OF(numbers));
    set(env, "ROLE_NAME", "default");
    set(env, "MASTER_ADDR", json_text_at(group->master, "address"));
    set(env, "TORCHELASTIC_RUN_ID", json_text_at(group->agent->welcome, "run_id"));
    set(env, "TORCHELASTIC_USE_AGENT_STORE", "False");
    suggest(env, "TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
}

/* In Slurm's notation, such as "2(x3),1". */
static char *describe_node_sizes(const json_t *runs)
{
    char *text = NULL;
    JSON_EACH(run, runs) {
        long long nodes = json_integer_value(json_array_get(run, 1));
        xappend(&text, "%s%lld", text ? "," : "", json_integer_value(json_array_get(run, 0)));
        if (nodes > 1)
            xappend(&text, "(x%lld)", nodes);
    }
    return text;
}

/* What was inherited describes the agent's task, which a worker's siblings share. It becomes what
 * srun would have said, had it started the trial's workers itself. */
static void set_slurm(json_t *env, const struct worker *worker)
{
    const struct group *group = worker->group;
    if (!json_object_get(env, "SLURM_JOB_ID"))
        return;
    const struct number numbers[] = {
        {"SLURM_PROCID", worker->rank},
        {"SLURM_LOCALID", worker->local_rank},
        {"SLURM_NODEID", json_int_at(group->start, "node_index")},
        {"SLURM_NTASKS", group->size},
        {"SLURM_NPROCS", group->size},
        {"SLURM_STEP_NUM_TASKS", group->size},
        {"SLURM_NNODES", group->node_count},
        {"SLURM_STEP_NUM_NODES", group->node_count},
        {"SLURM_NTASKS_PER_NODE", (int)json_array_size(group->local_slots)},
    };
    set_numbers(env, numbers, COUNT_OF(numbers));
    const json_t *runs = json_at(group->start, "node_sizes");
    if (json_array_size(runs) > 1)
        json_object_del(env, "SLURM_NTASKS_PER_NODE");
    AUTO_FREE char *sizes = describe_node_sizes(runs);
    set(env, "SLURM_TASKS_PER_NODE", sizes);
    set(env, "SLURM_STEP_TASKS_PER_NODE", sizes);
    json_object_del(env, "SLURM_GTIDS");
    if (json_object_get(env, "SLURM_CPUS_PER_TASK"))
        set_number(env, "SLURM_CPUS_PER_TASK",
                   (int64_t)json_array_size(json_at(worker->slot, "cpus")));
    /* A batch script has none, and without it JAX ignores the rest. */
    suggest(env, "SLURM_STEP_NODELIST", json_text_at(group->agent->record, "host"));
}

/* JAX would look up the step's first host, and take a port that all trials of the job share. */
static void set_jax(json_t *env, const struct worker *worker)
{
    const json_t *master = worker->group->master;
    const char *address = json_text_at(master, "address");
    AUTO_FREE char *coordinator = xformat(strchr(address, ':') ? "[%s]:%d" : "%s:%d", address,
                                          json_int_at(master, "spare_port"));
    if (json_at(master, "spare_port"))
        set(env, "JAX_COORDINATOR_ADDRESS", coordinator);
    /* It takes the local rank for a device, which is wrong where tasks cannot see all GPUs. */
    if (worker->device >= 0 && worker->device != worker->local_rank)
        set_number(env, "JAX_LOCAL_DEVICE_IDS", worker->device);
}

static void set_trial(json_t *env, const struct worker *worker)
{
    const struct group *group = worker->group;
    AUTO_FREE char *trial_dir = rundir_trial_path(group->agent->dir, group->trial);
    AUTO_FREE char *hparams = json_to_text(json_at(group->start, "hparams"), 0);
    AUTO_FREE char *id = xformat("%d.%d.%d", group->trial, group->attempt, worker->rank);
    set(env, "DETTRAIN_TRIAL_DIR", trial_dir);
    json_object_del(env, "DETTRAIN_HPARAMS");
    if (hparams && strlen(hparams) < VARIABLE_BYTES_MAX)
        set(env, "DETTRAIN_HPARAMS", hparams);
    set_number(env, "DETTRAIN_SEED", json_int64_at(group->start, "seed"));
    set(env, WORKER_SOCKET_VARIABLE, group->agent->name);
    set(env, WORKER_ID_VARIABLE, id);

    const char *path = json_string_value(json_object_get(env, "PATH"));
    AUTO_FREE char *longer = xformat("%s:%s", path ? path : "/usr/bin:/bin", child_bin_dir());
    set(env, "PATH", longer);
}

/* After the user's variables, which may replace PYTHONPATH. */
static void set_python(json_t *env)
{
    AUTO_FREE char *path = child_libexec_path("python");
    const char *theirs = json_string_value(json_object_get(env, "PYTHONPATH"));
    if (theirs && *theirs)
        xappend(&path, ":%s", theirs);
    set(env, "PYTHONPATH", path);
    suggest(env, "PYTHONUNBUFFERED", "1");
}

static bool sees_gpu_of(const struct worker *worker, const json_t *slot)
{
    return json_at(slot, "gpu") &&
           json_equal(json_at(slot, "devices"), json_at(worker->slot, "devices"));
}

json_t *worker_gpus(const struct worker *worker, int *device)
{
    json_t *gpus = json_object();
    *device = -1;
    JSON_EACH(slot, worker->group->local_slots) {
        const char *token = json_text_at(slot, "gpu");
        if (sees_gpu_of(worker, slot) && !json_object_get(gpus, token))
            json_object_set_new(gpus, token, json_integer((json_int_t)json_object_size(gpus)));
        if (sees_gpu_of(worker, slot) && slot == worker->slot)
            *device = (int)json_integer_value(json_object_get(gpus, token));
    }
    return gpus;
}

static void set_devices(json_t *env, const struct worker *worker)
{
    AUTO_FREE char *threads = xformat("%zu", json_array_size(json_at(worker->slot, "cpus")));
    suggest(env, "OMP_NUM_THREADS", threads);
    if (worker->device < 0)
        return;

    int device;
    json_auto_t *gpus = worker_gpus(worker, &device);
    AUTO_FREE char *list = NULL;
    const char *token;
    json_t *number;
    json_object_foreach(gpus, token, number)
        xappend(&list, "%s%s", list ? "," : "", token);
    set(env, "CUDA_VISIBLE_DEVICES", list);

    size_t users = 0;
    JSON_EACH(slot, worker->group->local_slots)
        users += sees_gpu_of(worker, slot);
    /* NCCL refuses two ranks on one GPU, unless it takes them for different hosts. */
    AUTO_FREE char *host_id = xformat("%s-%d", worker->group->agent->name, worker->rank);
    if (users > json_object_size(gpus))
        suggest(env, "NCCL_HOSTID", host_id);
}

static bool has_fabric(void)
{
    glob_t found = {0};
    bool any = glob("/sys/class/{infiniband,cxi}/*", GLOB_BRACE, NULL, &found) == 0;
    globfree(&found);
    return any;
}

/* The interface that reached the leader is known to work; one that a library picks may not. */
static void set_network(json_t *env, const struct worker *worker)
{
    const struct group *group = worker->group;
    bool one_node = group->node_count == 1;
    const char *address = one_node ? "127.0.0.1" : json_text_at(group->agent->welcome, "address");
    AUTO_FREE char *interface = address_interface(address);
    bool ipv6 = strchr(address, ':');
    if (one_node || !has_fabric()) {
        /* Looking for fabrics takes Open MPI 200 ms. */
        suggest(env, "OMPI_MCA_pml", "ob1");
        suggest(env, "OMPI_MCA_btl", one_node ? "self,vader" : "self,vader,tcp");
    }
    if (!interface)
        return;
    AUTO_FREE char *exactly = xformat("=%s", interface);
    suggest(env, "GLOO_SOCKET_IFNAME", interface);
    if (!json_object_get(env, "NCCL_SOCKET_IFNAME")) {
        set(env, "NCCL_SOCKET_IFNAME", exactly);
        suggest(env, "NCCL_SOCKET_FAMILY", ipv6 ? "AF_INET6" : "AF_INET");
    }
    if (!json_object_get(env, "OMPI_MCA_btl_tcp_if_exclude") &&
        !json_object_get(env, "OMPI_MCA_btl_tcp_if_include")) {
        set(env, "OMPI_MCA_btl_tcp_if_include", interface);
        suggest(env, "OMPI_MCA_btl_tcp_disable_family", ipv6 ? "4" : "6");
    }
}

static void set_mpi(json_t *env, const struct worker *worker)
{
    json_object_update(env, json_array_get(worker->group->mpi_envs, (size_t)worker->local_rank));
    if (worker->group->size == 1) {
        /* Open MPI 4 runs alone only where it sees no step of srun. */
        json_object_del(env, "SLURM_STEP_ID");
        set(env, "OMPI_MCA_ess_singleton_isolated", "1");
    } else {
        /* Else Open MPI 4 ignores a server that is not its own, and makes each worker a world. */
        set(env, "OMPI_MCA_schizo", "ompi");
    }
    /* Free on a core of one's own; on a shared one it saves a time slice per message. */
    suggest(env, "OMPI_MCA_mpi_yield_when_idle", "1");
}

json_t *worker_environment(const struct worker *worker)
{
    json_t *env = worker_base_environment();
    set_ranks(env, worker);
    set_slurm(env, worker);
    set_jax(env, worker);
    set_trial(env, worker);
    command_apply_variables(worker->group->agent->experiment, env);
    set_python(env);
    set_devices(env, worker);
    set_network(env, worker);
    set_mpi(env, worker);
    return env;
}
