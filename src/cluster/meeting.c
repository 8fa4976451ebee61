#include "cluster/meeting.h"

#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"
#include "util/ranges.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

enum { RECORD_BYTES_MAX = 1 << 20 };

static char *path_of(const struct meeting *meeting, int task)
{
    return xformat("%s/.dettrain-meet-%s.%d", meeting->place, meeting->launch->id, task);
}

int meeting_post(const struct meeting *meeting, const json_t *record, struct error *err)
{
    AUTO_FREE char *path = path_of(meeting, meeting->launch->task);
    AUTO_FREE char *text = json_to_text(record, 0);
    if (file_make_dirs(meeting->place, err) < 0)
        return -1;
    return file_publish(path, text, strlen(text), 0, err);
}

json_t *meeting_read(const struct meeting *meeting, int task)
{
    AUTO_FREE char *path = path_of(meeting, task);
    file_refresh_parent(meeting->place);
    file_refresh_parent(path);
    AUTO_FREE char *text = file_read_own(path, RECORD_BYTES_MAX, NULL, NULL);
    return text ? json_loads(text, 0, NULL) : NULL;
}

void meeting_withdraw(const struct meeting *meeting, int task)
{
    AUTO_FREE char *path = path_of(meeting, task);
    unlink(path);
}

static bool is_on_local_disk(const char *path)
{
    static const unsigned long kinds[] = {TMPFS_MAGIC, EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,
                                          BTRFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC};
    struct statfs status;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (statfs(path, &status) == 0 && (unsigned long)status.f_type == kinds[i])
            return true;
    return false;
}

char *meeting_explain_absence(const struct meeting *meeting, const bool *present)
{
    int tasks = meeting->launch->tasks;
    AUTO_FREE bool *unseen = xcalloc((size_t)tasks, sizeof *unseen);
    AUTO_FREE bool *unlinked = xcalloc((size_t)tasks, sizeof *unlinked);
    AUTO_FREE char *fault = NULL;
    for (int task = 0; task < tasks; task++) {
        json_auto_t *record = present[task] ? NULL : meeting_read(meeting, task);
        unseen[task] = !present[task] && !record;
        unlinked[task] = json_at(record, "fault");
        if (unlinked[task] && !fault)
            fault = xformat("%s: %s", json_text_at(record, "host"), json_text_at(record, "fault"));
    }

    char *text = NULL;
    AUTO_FREE char *unlinked_names = ranges_name("task", unlinked, tasks);
    if (unlinked_names)
        xappend(&text, "%s arrived but cannot connect (%s)", unlinked_names, fault);
    AUTO_FREE char *unseen_names = ranges_name("task", unseen, tasks);
    if (unseen_names)
        xappend(&text,
                "%s%s never arrived. If all tasks did start, then %s is not shared between "
                "the nodes%s",
                text ? "; " : "", unseen_names, meeting->place,
                is_on_local_disk(meeting->place) ? " (here it is on a local file system)" : "");
    return text ? text : xstrdup("the tasks have arrived, but not yet connected");
}
