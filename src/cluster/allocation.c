#include "cluster/allocation.h"

#include "cluster/locality.h"
#include "util/alloc.h"
#include "util/json.h"

#include <glob.h>
#include <hwloc.h>
#include <string.h>

/* Without its plugins, which probe X servers and GPUs and take 20 ms. */
static int load_topology(hwloc_topology_t *topology)
{
    static const char variable[] = "HWLOC_PLUGINS_PATH";
    bool borrowed = !getenv(variable);
    if (borrowed)
        setenv(variable, "/dev/null", 0);
    int result = hwloc_topology_init(topology);
    if (borrowed)
        unsetenv(variable);
    if (result < 0)
        return -1;
    hwloc_topology_set_components(*topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_topology_set_cache_types_filter(*topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (hwloc_topology_load(*topology) == 0)
        return 0;
    hwloc_topology_destroy(*topology);
    return -1;
}

static void move_cpu(unsigned cpu, cpu_set_t *mask, json_t *cpus)
{
    if (CPU_ISSET_S(cpu, CPU_ALLOC_SIZE(CPUS_MAX), mask))
        json_array_append_new(cpus, json_integer(cpu));
    CPU_CLR_S(cpu, CPU_ALLOC_SIZE(CPUS_MAX), mask);
}

/* How many of each core's threads are among `cpus`; 1 unless that is the same for all. */
static int threads_per_core(hwloc_topology_t topology, const json_t *cpus)
{
    int cores = 0;
    int most = 1;
    int threads = 0;
    hwloc_obj_t last = NULL;
    JSON_EACH(cpu, cpus) {
        hwloc_obj_t unit =
            hwloc_get_pu_obj_by_os_index(topology, (unsigned)json_integer_value(cpu));
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, unit);
        threads = core && core == last ? threads + 1 : 1;
        cores += threads == 1;
        most = threads > most ? threads : most;
        last = core;
    }
    return cores * most == (int)json_array_size(cpus) ? most : 1;
}

json_t *allocation_order_cpus(cpu_set_t *mask, int *threads)
{
    json_t *cpus = json_array();
    *threads = 1;
    hwloc_topology_t topology;
    if (CPU_COUNT_S(CPU_ALLOC_SIZE(CPUS_MAX), mask) > 2 && load_topology(&topology) == 0) {
        for (hwloc_obj_t unit = NULL;
             (unit = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, unit));)
            move_cpu(unit->os_index, mask, cpus);
        *threads = threads_per_core(topology, cpus);
        hwloc_topology_destroy(topology);
    }
    for (unsigned cpu = 0; cpu < CPUS_MAX; cpu++)
        move_cpu(cpu, mask, cpus);
    return cpus;
}

static json_t *visible_gpus(void)
{
    json_t *gpus = json_array();
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    AUTO_FREE char *copy = xstrdup(list ? list : "");
    char *rest = copy;
    /* CUDA ends the list at a negative number; older Slurm says NoDevFiles for none. */
    for (const char *token; (token = strtok_r(rest, ", ", &rest)) && token[0] != '-' &&
                            strcmp(token, "NoDevFiles") != 0;)
        json_array_append_new(gpus, json_from_message(token));
    return gpus;
}

static json_t *open_devices(void)
{
    json_t *devices = json_array();
    glob_t found = {0};
    glob("/dev/nvidia[0-9]*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (access(found.gl_pathv[i], R_OK | W_OK) == 0)
            json_array_append_new(devices, json_string(found.gl_pathv[i] + strlen("/dev/nvidia")));
    globfree(&found);
    return devices;
}

void allocation_describe(json_t *record)
{
    AUTO_FREE cpu_set_t *mask = xcalloc(1, CPU_ALLOC_SIZE(CPUS_MAX));
    sched_getaffinity(0, CPU_ALLOC_SIZE(CPUS_MAX), mask);
    int threads;
    json_object_set_new(record, "cpus", allocation_order_cpus(mask, &threads));
    json_object_set_new(record, "gpus", visible_gpus());
    json_object_set_new(record, "devices", open_devices());
    json_object_set_new(
        record, "locality",
        json_pack("{si so}", "threads", threads, "near", locality_of_gpus("", record)));
}
