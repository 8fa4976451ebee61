#include "agent/strays.h"

#include "agent/offspring.h"
#include "loop/child.h"
#include "util/alloc.h"
#include "util/json.h"

#include <libgen.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static const char PAUSED_NAME[] = "dettrain-paused";

/* The sessions of the agent, and of children that it was born with, as by `monitor & exec ...`. */
static json_t *foreign_sessions;

static bool note_session(const struct offspring *child, void *context)
{
    (void)context;
    json_array_append_new(foreign_sessions, json_integer(child->session));
    return false;
}

void strays_expect(void)
{
    if (foreign_sessions)
        return;
    foreign_sessions = json_pack("[i]", (int)getsid(0));
    bool has_children = waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0;
    if (has_children)
        offspring_signal(0, note_session, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static bool runs_our_helper(pid_t pid)
{
    AUTO_FREE char *link = xformat("/proc/%d/exe", (int)pid);
    char program[4096] = "";
    AUTO_FREE char *keeper = child_libexec_path("keeper");
    AUTO_FREE char *real_keeper = realpath(keeper, NULL);
    return real_keeper && readlink(link, program, sizeof program - 1) > 0 &&
           strcmp(dirname(program), dirname(real_keeper)) == 0;
}

static bool is_stray(const struct offspring *child, void *context)
{
    (void)context;
    JSON_EACH(session, foreign_sessions)
        if (json_integer_value(session) == child->session)
            return false;
    /* A keeper leads its session. Its program may be a helper too, but does not. */
    bool is_keeper = child->session == child->pid && runs_our_helper(child->pid);
    return !is_keeper && strcmp(child->name, PAUSED_NAME) != 0;
}

bool strays_clear(pid_t keeper)
{
    struct offspring dying;
    if (offspring_describe(keeper, &dying) && dying.state != 'Z')
        return false;
    return offspring_signal(SIGKILL, is_stray, NULL) == 0;
}
