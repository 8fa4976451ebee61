/* How much memory is left. Shared memory cannot be reclaimed, so taking too much of it would have
 * the kernel kill a worker. */
#include "client/client.h"

#include "util/alloc.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

enum { TEXT_BYTES = 8 << 10 };

static const struct hierarchy {
    const char *listed_as; /* in /proc/self/cgroup */
    const char *mount;
    const char *limits[2];
    const char *usage;
    const char *cached[2]; /* in memory.stat */
} HIERARCHIES[] = {
    {"\n0::",
     "/sys/fs/cgroup",
     {"memory.max", "memory.high"},
     "memory.current",
     {"\nactive_file ", "\ninactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     {"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"},
     "memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
};

/* The file after a newline, so that a key can be matched from its line's start. */
static const char *read_text(const char *dir, const char *name, char text[TEXT_BYTES])
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", dir, name);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text + 1, TEXT_BYTES - 2);
    text[0] = '\n';
    text[1 + MAX(size, 0)] = '\0';
    return text;
}

static int64_t number_after(const char *text, const char *key, int64_t otherwise)
{
    const char *start = strstr(text, key);
    if (!start)
        return otherwise;
    start += strlen(key);
    char *end;
    int64_t number = strtoll(start, &end, 10);
    return end == start ? otherwise : number;
}

static int64_t room_in_cgroup(const struct hierarchy *hierarchy, const char *dir, int64_t room)
{
    char text[TEXT_BYTES];
    int64_t limit = INT64_MAX;
    for (size_t i = 0; i < COUNT_OF(hierarchy->limits); i++) {
        int64_t one = number_after(read_text(dir, hierarchy->limits[i], text), "", INT64_MAX);
        limit = MIN(limit, one);
    }
    if (limit > INT64_MAX / 2)
        return room;
    int64_t left = limit - number_after(read_text(dir, hierarchy->usage, text), "", 0);
    read_text(dir, "memory.stat", text);
    for (size_t i = 0; i < COUNT_OF(hierarchy->cached); i++)
        left += number_after(text, hierarchy->cached[i], 0);
    return MIN(room, left);
}

/* Slurm sets its limits on the job and the step, which are above this process's cgroup. */
static int64_t room_in_hierarchy(const struct hierarchy *hierarchy, int64_t room)
{
    char text[TEXT_BYTES];
    const char *own = strstr(read_text("/proc/self", "cgroup", text), hierarchy->listed_as);
    if (!own)
        return room;
    own += strlen(hierarchy->listed_as);
    char dir[PATH_MAX];
    snprintf(dir, sizeof dir, "%s%.*s", hierarchy->mount, (int)strcspn(own, "\n"), own);
    for (; strlen(dir) >= strlen(hierarchy->mount); *strrchr(dir, '/') = '\0')
        room = room_in_cgroup(hierarchy, dir, room);
    return room;
}

size_t room_per_rank(const struct dettrain *run)
{
    char text[TEXT_BYTES];
    read_text("/proc", "meminfo", text);
    int64_t room = number_after(text, "\nMemAvailable:", INT64_MAX >> 10) << 10;
    for (size_t i = 0; i < COUNT_OF(HIERARCHIES); i++)
        room = room_in_hierarchy(&HIERARCHIES[i], room);

    read_text("/proc/self", "status", text);
    int64_t below_peak = number_after(text, "\nVmHWM:", 0) - number_after(text, "\nVmRSS:", 0);
    room = room / MAX(run->info.local_size, 1) - below_peak * 1024;
    return (size_t)MAX(room, 0);
}
