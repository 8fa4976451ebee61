#include "cluster/locality.h"

#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <glob.h>
#include <hwloc.h>
#include <string.h>

enum { FILE_BYTES_MAX = 1 << 16 };

/* What follows "NAME:" in the driver's description of a GPU. */
static json_t *field(const char *text, const char *name)
{
    const char *at = text ? strstr(text, name) : NULL;
    at = at ? at + strlen(name) : "";
    at += strspn(at, ": \t");
    return json_stringn_nocheck(at, strcspn(at, "\n"));
}

/* The GPUs that this task may open, as {model, uuid, bus}, in the order of the bus. */
static json_t *list_gpus(const char *root, const json_t *devices)
{
    json_t *gpus = json_array();
    AUTO_FREE char *pattern = xformat("%s/proc/driver/nvidia/gpus/*/information", root);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        AUTO_FREE char *text = file_read(found.gl_pathv[i], FILE_BYTES_MAX, NULL, NULL);
        json_auto_t *minor = field(text, "Device Minor");
        JSON_EACH(device, devices)
            if (json_equal(device, minor))
                json_array_append_new(gpus, json_pack("{so so so}", "model", field(text, "Model"),
                                                      "uuid", field(text, "GPU UUID"), "bus",
                                                      field(text, "Bus Location")));
    }
    globfree(&found);
    return gpus;
}

/* CUDA counts the fastest first, and equals in the order of the bus. */
static bool counts_by_bus(const json_t *gpus)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    JSON_EACH(gpu, gpus)
        if (!json_equal(json_at(gpu, "model"), json_at(json_array_get(gpus, 0), "model")))
            return order && strcmp(order, "PCI_BUS_ID") == 0;
    return true;
}

/* A token is a number, the start of a UUID, or MIG-UUID/a/b. Newer MIG names give no clue. */
static const json_t *find_gpu(const json_t *gpus, const char *token)
{
    if (!token[strspn(token, "0123456789")])
        return counts_by_bus(gpus) ? json_array_get(gpus, strtoul(token, NULL, 10)) : NULL;
    if (strncmp(token, "MIG-", strlen("MIG-")) == 0)
        token += strlen("MIG-");
    JSON_EACH(gpu, gpus)
        if (strncmp(json_text_at(gpu, "uuid"), token, strcspn(token, "/")) == 0)
            return gpu;
    return NULL;
}

static json_t *cpus_near(const char *root, const char *bus, const json_t *cpus)
{
    AUTO_FREE char *path = xformat("%s/sys/bus/pci/devices/%s/local_cpulist", root, bus);
    AUTO_FREE char *list = file_read(path, FILE_BYTES_MAX, NULL, NULL);
    hwloc_bitmap_t local = hwloc_bitmap_alloc();
    json_t *near = json_array();
    if (list)
        list[strcspn(list, "\n")] = '\0';
    if (list && local && hwloc_bitmap_list_sscanf(local, list) == 0)
        JSON_EACH(cpu, cpus)
            if (hwloc_bitmap_isset(local, (unsigned)json_integer_value(cpu)))
                json_array_append(near, cpu);
    hwloc_bitmap_free(local);
    return near;
}

json_t *locality_of_gpus(const char *root, const json_t *record)
{
    json_t *map = json_object();
    if (json_array_size(json_at(record, "gpus")) == 0)
        return map;
    json_auto_t *gpus = list_gpus(root, json_at(record, "devices"));
    JSON_EACH(token, json_at(record, "gpus")) {
        const json_t *gpu = find_gpu(gpus, json_string_value(token));
        if (gpu)
            json_object_set_new(map, json_string_value(token),
                                cpus_near(root, json_text_at(gpu, "bus"), json_at(record, "cpus")));
    }
    return map;
}
