/* Slots get their cores on a synthetic machine: two sockets of four cores with two threads each.
 * As on most real ones, CPU n and CPU n + 8 are one core. */
#include "cluster/allocation.h"
#include "cluster/geometry.h"
#include "cluster/locality.h"
#include "suite.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <string.h>

static const char TOPOLOGY[] = "pack:2 core:4 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)";
static const char *const SOCKETS[] = {"0-3,8-11\n", "4-7,12-15\n"};

/* In the order of the bus, which is not that of the device files. */
static const struct {
    const char *bus, *uuid;
    int minor, socket;
} GPUS[] = {
    {"0000:17:00.0", "GPU-aaaa-1", 2, 1},
    {"0000:3b:00.0", "GPU-bbbb-2", 3, 1},
    {"0000:86:00.0", "GPU-cccc-3", 0, 1},
    {"0000:af:00.0", "GPU-dddd-4", 1, 0},
};

static void write_file(const char *root, const char *tree, const char *bus, const char *name,
                       const char *text)
{
    AUTO_FREE char *dir = xformat("%s/%s/%s", root, tree, bus);
    AUTO_FREE char *path = xformat("%s/%s", dir, name);
    ck_assert_int_eq(file_make_dirs(dir, NULL), 0);
    ck_assert_int_eq(file_publish(path, text, strlen(text), 0, NULL), 0);
}

static char *make_machine(bool mixed)
{
    char *root = scratch_path("root");
    for (size_t i = 0; i < COUNT_OF(GPUS); i++) {
        AUTO_FREE char *text =
            xformat("Model: \t\t NVIDIA %s\nIRQ:   \t\t 40\nGPU UUID: \t %s\nBus Type: \t PCIe\n"
                    "Bus Location: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t No\n",
                    mixed && i == 0 ? "T4" : "H100", GPUS[i].uuid, GPUS[i].bus, GPUS[i].minor);
        write_file(root, "proc/driver/nvidia/gpus", GPUS[i].bus, "information", text);
        write_file(root, "sys/bus/pci/devices", GPUS[i].bus, "local_cpulist",
                   SOCKETS[GPUS[i].socket]);
    }
    return root;
}

struct task {
    const char *gpus;    /* JSON */
    const char *devices; /* JSON; NULL for all */
    unsigned mask;       /* 0 for all */
    int slots, cpus_per_slot;
    bool mixed_models;
    const char *expected; /* each slot's CPUs */
};

static json_t *describe(const struct task *task)
{
    setenv("HWLOC_SYNTHETIC", TOPOLOGY, 1);
    unsetenv("CUDA_DEVICE_ORDER");
    AUTO_FREE cpu_set_t *mask = xcalloc(1, CPU_ALLOC_SIZE(CPUS_MAX));
    for (unsigned cpu = 0; cpu < 16; cpu++)
        if (!task->mask || task->mask >> cpu & 1)
            CPU_SET_S(cpu, CPU_ALLOC_SIZE(CPUS_MAX), mask);
    int threads;
    const char *devices = task->devices ? task->devices : "[\"0\", \"1\", \"2\", \"3\"]";
    json_t *record =
        json_pack("{ss so so so}", "host", "n1", "cpus", allocation_order_cpus(mask, &threads),
                  "gpus", json_loads(task->gpus, 0, NULL), "devices", json_loads(devices, 0, NULL));
    AUTO_FREE char *root = make_machine(task->mixed_models);
    json_object_set_new(
        record, "locality",
        json_pack("{si so}", "threads", threads, "near", locality_of_gpus(root, record)));
    return record;
}

static void check_division(json_t *agents, const struct task *task)
{
    struct experiment experiment = {.resources.slots_per_node = task->slots,
                                    .resources.cpus_per_slot = task->cpus_per_slot};
    struct geometry geometry;
    ck_assert_int_eq(geometry_divide(agents, &experiment, &geometry, NULL), 0);
    AUTO_FREE char *dealt = NULL;
    JSON_EACH(agent, agents)
        JSON_EACH(slot, json_at(agent, "slots")) {
            AUTO_FREE char *cpus = json_to_text(json_at(slot, "cpus"), 0);
            xappend(&dealt, "%s", cpus);
        }
    ck_assert_str_eq(dealt, task->expected);
}

#define FIRST_SOCKET "[0,8,1,9,2,10,3,11]"
#define SECOND_SOCKET "[4,12,5,13,6,14,7,15]"

static const struct task TASKS[] = {
    {"[\"0\", \"3\"]", .expected = SECOND_SOCKET FIRST_SOCKET},
    {"[\"GPU-aa\", \"GPU-dddd-4\"]", .expected = SECOND_SOCKET FIRST_SOCKET},
    {"[\"MIG-GPU-aaaa-1/1/0\", \"MIG-unknown\"]", .expected = SECOND_SOCKET FIRST_SOCKET},
    /* Under a device cgroup, the numbers count only what can be opened. */
    {"[\"0\", \"1\"]", "[\"0\", \"1\"]", .expected = SECOND_SOCKET FIRST_SOCKET},
    /* Three GPUs share a socket: each gets some of it, and the fourth loses nothing. */
    {"[\"0\", \"1\", \"2\", \"3\"]", .expected = "[4,12,7,15][5,13,2,10][6,14,3,11][0,8,1,9]"},
    {"[\"0\", \"3\"]", .cpus_per_slot = 2, .expected = "[4,12][0,8]"},
    {"[\"0\", \"1\"]", .mask = 0x0f0f, .expected = "[0,8,1,9][2,10,3,11]"},
    {"[\"0\", \"3\"]", .mixed_models = true, .expected = FIRST_SOCKET SECOND_SOCKET},
    {"[\"7\", \"GPU-other\"]", .expected = FIRST_SOCKET SECOND_SOCKET},
    /* Cores are split only when there are too few, and CPUs shared likewise. */
    {"[]", .slots = 3, .expected = "[0,8,1,9][2,10,3,11][4,12,5,13]"},
    {"[]", .mask = 0x0303, .slots = 3, .expected = "[0][8][1]"},
    {"[]", .mask = 0x0003, .slots = 3, .expected = "[0][1][0]"},
    {"[]", .mask = 0x003f, .slots = 2, .expected = "[0,1,2][3,4,5]"},
};

START_TEST(slots_get_whole_cores_near_their_gpus)
{
    json_auto_t *agents = json_pack("[o]", describe(&TASKS[_i]));
    check_division(agents, &TASKS[_i]);
}
END_TEST

START_TEST(agents_that_are_nodes_of_their_own_still_divide_their_host)
{
    const struct task task = {"[]", .expected = "[0,8,1,9][2,10,3,11][4,12,5,13][6,14,7,15]"};
    json_auto_t *agents = json_pack("[o o]", describe(&task), describe(&task));
    JSON_EACH(agent, agents)
        json_object_update_new(
            agent, json_pack("{sb si}", "own_node", true, "wants_slots", agent_index ? 3 : 1));
    check_division(agents, &task);
    ck_assert_int_eq(json_int_at(json_array_get(agents, 1), "node"), 1);
    ck_assert_uint_eq(json_array_size(json_at(json_array_get(agents, 1), "slots")), 3);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, slots_get_whole_cores_near_their_gpus, 0, COUNT_OF(TASKS));
    tcase_add_test(tests, agents_that_are_nodes_of_their_own_still_divide_their_host);
}
