#include "agent/proctree.h"

#include "util/alloc.h"
#include "util/file.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum { FIELDS_FROM_PARENT_TO_FLAGS = 5, FLAG_EXITING = 4 };

bool proctree_read(pid_t pid, struct process *process)
{
    AUTO_FREE char *path = xformat("/proc/%d/stat", pid);
    AUTO_FREE char *stat = file_read(path, 4096, NULL, NULL);
    const char *name = stat ? strchr(stat, '(') : NULL;
    char *at = stat ? strrchr(stat, ')') : NULL;
    if (!name || !at || strlen(at) < 4)
        return false;
    *process = (struct process){.pid = pid, .state = at[2]};
    snprintf(process->name, sizeof process->name, "%.*s", (int)(at - name - 1), name + 1);
    process->parent = (pid_t)strtol(at + 3, &at, 10);
    long flags = 0;
    for (int i = 0; i < FIELDS_FROM_PARENT_TO_FLAGS; i++)
        flags = strtol(at, &at, 10);
    process->exiting = flags & FLAG_EXITING;
    return true;
}

struct process *proctree_list(pid_t root, size_t *count)
{
    glob_t found = {0};
    glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &found);
    struct process *all = xcalloc(found.gl_pathc, sizeof *all);
    size_t total = 0;
    for (size_t i = 0; i < found.gl_pathc; i++)
        total += proctree_read((pid_t)strtol(basename(found.gl_pathv[i]), NULL, 10), &all[total]);
    globfree(&found);

    /* Moves each generation in turn to the front. */
    *count = 0;
    for (size_t parents = 0; parents <= *count; parents++) {
        for (size_t i = *count; i < total; i++) {
            if (parents == 0 ? all[i].pid != root : all[i].parent != all[parents - 1].pid)
                continue;
            struct process member = all[i];
            all[i] = all[*count];
            all[(*count)++] = member;
        }
    }
    return all;
}

static bool has_open_for_writing(pid_t pid, const struct stat *file)
{
    AUTO_FREE char *pattern = xformat("/proc/%d/fd/*", pid);
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    bool writing = false;
    for (size_t i = 0; i < found.gl_pathc && !writing; i++) {
        /* The link's own mode tells how the descriptor was opened. */
        struct stat link;
        struct stat target;
        writing = lstat(found.gl_pathv[i], &link) == 0 && (link.st_mode & S_IWUSR) &&
                  stat(found.gl_pathv[i], &target) == 0 && target.st_ino == file->st_ino &&
                  target.st_dev == file->st_dev;
    }
    globfree(&found);
    return writing;
}

bool proctree_writes_to(pid_t root, const char *path)
{
    struct stat file;
    size_t count;
    AUTO_FREE struct process *tree = proctree_list(root, &count);
    for (size_t i = 0; i < count; i++)
        if (stat(path, &file) == 0 && has_open_for_writing(tree[i].pid, &file))
            return true;
    return false;
}

bool proctree_is_whole(pid_t root)
{
    size_t count;
    AUTO_FREE struct process *tree = proctree_list(root, &count);
    for (size_t i = 0; i < count; i++)
        if (tree[i].exiting && (i == 0 || tree[i].state != 'Z'))
            return false;
    return count > 0;
}
