#include "agent/diagnosis.h"

#include "util/alloc.h"
#include "util/file.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

enum { EXCERPT_LINES = 12, EXCERPT_LINE_BYTES = 240 };

void tail_add(struct tail *tail, const char *bytes, size_t size)
{
    size_t taken = size < TAIL_BYTES ? size : TAIL_BYTES;
    size_t kept = tail->size < TAIL_BYTES - taken ? tail->size : TAIL_BYTES - taken;
    memmove(tail->text, tail->text + tail->size - kept, kept);
    for (size_t i = 0; i < taken; i++)
        tail->text[kept + i] = bytes[size - taken + i] ? bytes[size - taken + i] : '?';
    tail->size = kept + taken;
    tail->text[tail->size] = '\0';
}

static void append_visible(char **text, const char *line, const char *end)
{
    while (end > line && end[-1] == '\r')
        end--;
    const char *redrawn = memrchr(line, '\r', (size_t)(end - line));
    char visible[EXCERPT_LINE_BYTES + 1];
    size_t size = 0;
    for (const char *at = redrawn ? redrawn + 1 : line; at < end && size < EXCERPT_LINE_BYTES;
         at++) {
        if (at[0] == '\033' && at[1] == '[')
            at += 2 + strspn(at + 2, "0123456789;");
        else
            visible[size++] = *at == '\t' ? ' ' : *at;
    }
    if (size)
        xappend(text, "%s%.*s", **text ? "\n" : "", (int)size, visible);
}

char *tail_excerpt(const struct tail *tail)
{
    const char *line = tail->text + tail->size;
    for (int lines = 0; line > tail->text && lines <= EXCERPT_LINES;)
        lines += *--line == '\n';
    char *text = xstrdup("");
    for (const char *end; *line; line = end + (*end != '\0'))
        append_visible(&text, line, end = strchrnul(line, '\n'));
    return text;
}

static bool mentions_any(const char *text, const char *const *phrases)
{
    while (*phrases && !strcasestr(text, *phrases))
        phrases++;
    return *phrases;
}

bool diagnosis_lost_peer(const char *last_words)
{
    static const char *const phrases[] = {"closed by peer",
                                          "reset by peer",
                                          "remote process exited",
                                          "ncclRemoteError",
                                          "DistNetworkError",
                                          "connectFullMesh",
                                          "Broken pipe",
                                          "Socket closed",
                                          "Connection closed by remote peer",
                                          "another task died",
                                          NULL};
    return mentions_any(last_words, phrases);
}

bool diagnosis_has_traceback(const struct tail *tail)
{
    const char *last = NULL;
    for (const char *at = tail->text; (at = strstr(at, "Traceback (most recent call last)")); at++)
        last = at;
    return last && !diagnosis_lost_peer(last);
}

static int64_t counter_in(const char *path)
{
    AUTO_FREE char *text = file_read(path, 1 << 20, NULL, NULL);
    const char *line = text ? strstr(text, "\noom_kill ") : NULL;
    return line ? strtoll(line + strlen("\noom_kill "), NULL, 10) : -1;
}

int64_t diagnosis_memory_kills(void)
{
    AUTO_FREE char *groups = file_read("/proc/self/cgroup", 1 << 16, NULL, NULL);
    const char *first_version = groups ? strstr(groups, ":memory:") : NULL;
    const char *group = first_version ? first_version : groups ? strstr(groups, "0::/") : NULL;
    group = group ? strchr(group, '/') : NULL;
    int64_t kills = -1;
    if (group) {
        AUTO_FREE char *path = xformat("/sys/fs/cgroup%s%.*s/%s", first_version ? "/memory" : "",
                                       (int)strcspn(group, "\n"), group,
                                       first_version ? "memory.oom_control" : "memory.events");
        kills = counter_in(path);
    }
    return kills >= 0 ? kills : counter_in("/proc/vmstat");
}

const char *diagnosis_memory(const char *last_words, int wait_status, int64_t memory_kills_before)
{
    static const char *const gpu[] = {"CUDA out of memory", "CUDA error: out of memory",
                                      "CUBLAS_STATUS_ALLOC_FAILED", "HIP out of memory", NULL};
    static const char *const host[] = {"MemoryError",           "bad_alloc",
                                       "can't allocate memory", "Cannot allocate memory",
                                       "out of memory",         NULL};
    if (mentions_any(last_words, gpu))
        return "out of GPU memory";
    if (diagnosis_memory_kills() > memory_kills_before) {
        /* A shell reports a child's death by signal as an exit code. */
        bool killed = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) == SIGKILL
                                               : WEXITSTATUS(wait_status) == 128 + SIGKILL;
        return killed ? "out of memory: the kernel's OOM killer struck"
                      : "perhaps out of memory: the kernel's OOM killer struck a process here";
    }
    return mentions_any(last_words, host) ? "out of memory" : NULL;
}
