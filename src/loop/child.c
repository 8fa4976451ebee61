#include "loop/child.h"

#include "loop/loop.h"
#include "util/alloc.h"
#include "util/json.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <uthash.h>

struct child {
    pid_t pid;
    child_fn *on_exit;
    void *context;
    UT_hash_handle hh;
};

static struct child *children;

static struct child take_child(pid_t pid)
{
    struct child *child;
    HASH_FIND_INT(children, &pid, child);
    if (!child)
        return (struct child){0};
    HASH_DEL(children, child);
    struct child copy = *child;
    free(child);
    return copy;
}

void child_forget(pid_t pid)
{
    take_child(pid);
}

static void reap(void *context)
{
    (void)context;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct child child = take_child(pid);
        if (child.on_exit)
            child.on_exit(child.context, status);
    }
}

const char *child_bin_dir(void)
{
    static char *program;
    static const char *dir;
    if (!dir) {
        program = realpath("/proc/self/exe", NULL);
        dir = program ? dirname(program) : ".";
    }
    return dir;
}

char *child_libexec_path(const char *name)
{
    /* Beside us first, so that a build tree or a moved installation works. */
    char *path = xformat("%s/../libexec/dettrain/%s", child_bin_dir(), name);
    if (access(path, F_OK) == 0)
        return path;
    free(path);
    return xformat("%s/%s", PKGLIBEXECDIR, name);
}

static char **environment_list(const json_t *env)
{
    char **list = xcalloc(json_object_size(env) + 1, sizeof *list);
    char **end = list;
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)env, name, value)
        *end++ = xformat("%s=%s", name, json_string_value(value));
    return list;
}

static int spawn(pid_t *pid, const char *path, char **argv, char **envp,
                 const struct child_spec *spec)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int lifted[CHILD_FDS_MAX];
    for (int i = 0; i < spec->fd_count; i++) {
        /* Lifted clear of the targets, so that no dup2 overwrites the source of a later one. */
        lifted[i] = spec->fds[i] < 0 ? -1 : fcntl(spec->fds[i], F_DUPFD_CLOEXEC, CHILD_FDS_MAX);
        if (lifted[i] < 0)
            posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0);
        else
            posix_spawn_file_actions_adddup2(&actions, lifted[i], i);
    }

    /* The child starts with every signal blocked: it decides which may end it. */
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

    int cause = posix_spawn(pid, path, &actions, &attributes, argv, envp);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < spec->fd_count; i++)
        release_descriptor(&lifted[i]);
    return cause;
}

pid_t child_spawn(const struct child_spec *spec, struct error *err)
{
    static struct watch *reaper;
    if (!reaper)
        reaper = watch_signal(SIGCHLD, reap, NULL);

    AUTO_FREE char *path = child_libexec_path(json_string_value(json_array_get(spec->argv, 0)));
    AUTO_FREE char **argv = xcalloc(json_array_size(spec->argv) + 1, sizeof *argv);
    JSON_EACH(word, spec->argv)
        argv[word_index] = word_index ? (char *)json_string_value(word) : path;
    AUTO_FREE char **envp = environment_list(spec->env);
    pid_t pid;
    int cause = spawn(&pid, path, argv, envp, spec);
    for (char **entry = envp; *entry; entry++)
        free(*entry);
    if (cause)
        return error_set(err, "cannot start %s: %s", path, strerror(cause));

    struct child *child = xmalloc(sizeof *child);
    *child = (struct child){.pid = pid, .on_exit = spec->on_exit, .context = spec->context};
    HASH_ADD_INT(children, pid, child);
    return pid;
}

int child_socket_pair(int ends[2], struct error *err)
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, "cannot make a socket");
    return 0;
}

json_t *child_environment(void)
{
    json_t *env = json_object();
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (equals)
            json_object_setn_new_nocheck(env, *entry, (size_t)(equals - *entry),
                                         json_string_nocheck(equals + 1));
    }
    return env;
}

char *child_describe_status(int wait_status)
{
    if (WIFEXITED(wait_status))
        return xformat("exit code %d", WEXITSTATUS(wait_status));
    const char *name = sigabbrev_np(WTERMSIG(wait_status));
    return name ? xformat("signal SIG%s", name) : xformat("signal %d", WTERMSIG(wait_status));
}
