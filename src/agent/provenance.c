/* Which code an attempt ran: the interpreter, and the state of the git checkout around us. */
#include "agent/errand.h"
#include "agent/group.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"

#include <string.h>

static const double GIT_LIMIT_S = 10, FRESH_S = 5;

/* Prints the commit, then a hash of the uncommitted changes if there are any. */
static const char GIT_SCRIPT[] =
    "exec 2>/dev/null; export GIT_OPTIONAL_LOCKS=0; git rev-parse HEAD &&"
    "{ git diff --quiet HEAD || git diff --no-ext-diff --binary HEAD | git hash-object --stdin; }";

static bool is_in_checkout(void)
{
    AUTO_FREE char *dir = getcwd(NULL, 0);
    for (char *slash = dir; slash; slash = strrchr(dir, '/')) {
        if (slash != dir)
            *slash = '\0';
        AUTO_FREE char *marker = xformat("%s/.git", dir);
        if (access(marker, F_OK) == 0)
            return true;
        if (strrchr(dir, '/') == dir)
            break;
    }
    return false;
}

static char *find_program(const char *name, const json_t *env)
{
    const char *path = json_string_value(json_object_get(env, "PATH"));
    AUTO_FREE char *dirs = xstrdup(path && !strchr(name, '/') ? path : "");
    char *rest = dirs;
    for (const char *dir; (dir = strtok_r(rest, ":", &rest));) {
        char *candidate = xformat("%s/%s", dir, name);
        if (access(candidate, X_OK) == 0)
            return candidate;
        free(candidate);
    }
    return xstrdup(name);
}

/* A virtual environment is known by the link, and the version by what that leads to. */
static json_t *describe_interpreter(const json_t *argv, const json_t *env)
{
    AUTO_FREE char *text = find_program(json_string_value(json_array_get(argv, 0)), env);
    AUTO_FREE char *target = realpath(text, NULL);
    if (target && strcmp(target, text) != 0)
        xappend(&text, " (%s)", target);
    return json_from_message(text);
}

static void report(struct group *group)
{
    group_tell(group, "code", json_pack("{so}", "code", group->code));
    group->code = NULL;
}

static void on_git(void *context, int wait_status, const char *output)
{
    static const char *const keys[] = {"commit", "changes"};
    struct group *group = context;
    for (size_t i = 0, length; wait_status == 0 && i < COUNT_OF(keys); i++, output += length + 1) {
        length = strspn(output, "0123456789abcdef");
        if (output[length] != '\n')
            break;
        json_object_set_new(group->code, keys[i], json_stringn(output, length));
    }
    json_decref(group->agent->code);
    group->agent->code = json_copy(group->code);
    group->agent->code_seen_s = clock_steady_s();
    report(group);
    group_end_errand(group);
}

void provenance_record(struct group *group, const json_t *argv, const json_t *env)
{
    group->code = json_pack("{so}", "interpreter", describe_interpreter(argv, env));
    if (!is_in_checkout()) {
        report(group);
        return;
    }
    /* Short trials would spend more time on git than on their work. */
    const struct agent *agent = group->agent;
    if (group->attempt == 1 && agent->code && clock_steady_s() < agent->code_seen_s + FRESH_S) {
        json_object_update_missing(group->code, agent->code);
        report(group);
        return;
    }
    json_auto_t *git = json_pack("[sss]", "/bin/sh", "-c", GIT_SCRIPT);
    group->errands++;
    errand_start(git, NULL, GIT_LIMIT_S, on_git, group);
}
