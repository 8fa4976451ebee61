#include "cluster/process.h"

#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

enum { STAT_FIELDS_BEFORE_START = 19 };

/* When it started, in ticks since boot; 0 for a zombie; -1 if that cannot be seen. */
static json_int_t birth_of(int pid)
{
    AUTO_FREE char *path = xformat("/proc/%d/stat", pid);
    AUTO_FREE char *stat = file_read(path, 4096, NULL, NULL);
    const char *at = stat ? strrchr(stat, ')') : NULL;
    if (at && at[1] && at[2] == 'Z')
        return 0;
    for (int i = 0; at && i <= STAT_FIELDS_BEFORE_START; i++)
        at = strchr(at + 1, ' ');
    return at ? strtoll(at, NULL, 10) : -1;
}

json_t *process_identity(void)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    AUTO_FREE char *boot = file_read("/proc/sys/kernel/random/boot_id", 64, NULL, NULL);
    struct stat pid_space = {0};
    stat("/proc/self/ns/pid", &pid_space);
    return json_pack("{so ss% sI si sI}", "host", json_from_message(host), "boot", boot ? boot : "",
                     boot ? strcspn(boot, "\n") : 0, "pid_space", (json_int_t)pid_space.st_ino,
                     "pid", getpid(), "born", birth_of(getpid()));
}

bool process_same_node(const json_t *one, const json_t *other)
{
    return json_text_is(one, "host", json_text_at(other, "host")) &&
           json_text_is(one, "boot", json_text_at(other, "boot"));
}

enum process_fate process_fate(const json_t *identity)
{
    json_auto_t *self = process_identity();
    if (!process_same_node(identity, self) ||
        json_int64_at(identity, "pid_space") != json_int64_at(self, "pid_space"))
        return PROCESS_ELSEWHERE;
    int pid = json_int_at(identity, "pid");
    json_int_t born = birth_of(pid);
    if (born < 0)
        return kill(pid, 0) < 0 && errno == ESRCH ? PROCESS_DEAD : PROCESS_ELSEWHERE;
    return born == json_int64_at(identity, "born") ? PROCESS_ALIVE : PROCESS_DEAD;
}
