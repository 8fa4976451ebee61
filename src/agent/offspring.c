#include "agent/offspring.h"

#include "util/alloc.h"
#include "util/file.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

bool offspring_describe(pid_t pid, struct offspring *out)
{
    AUTO_FREE char *path = xformat("/proc/%d/stat", (int)pid);
    AUTO_FREE char *stat = file_read(path, 4096, NULL, NULL);
    const char *name = stat ? strchr(stat, '(') : NULL;
    char *at = name ? strrchr(name, ')') : NULL;
    if (!at || strlen(at) < sizeof ") S ")
        return false;
    *out = (struct offspring){.pid = pid, .state = at[2]};
    snprintf(out->name, sizeof out->name, "%.*s", (int)(at - name - 1), name + 1);
    out->parent = (pid_t)strtol(at + 3, &at, 10);
    out->group = (pid_t)strtol(at, &at, 10);
    out->session = (pid_t)strtol(at, &at, 10);
    return true;
}

int offspring_signal(int number, bool (*chosen)(const struct offspring *child, void *context),
                     void *context)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    int count = 0;
    pid_t self = getpid();
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct offspring child;
        if (pid <= 0 || !offspring_describe(pid, &child) || child.parent != self)
            continue;
        if (!chosen || chosen(&child, context)) {
            kill(pid, number);
            count++;
        }
    }
    closedir(processes);
    return count;
}
