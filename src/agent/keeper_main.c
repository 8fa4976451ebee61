/* keeper CPUS SCRATCH PROGRAM [ARG]...
 *
 * Runs one program, reports its exit, and leaves nothing of it behind: as a subreaper it inherits
 * every orphan below it. It exits only when the whole tree is gone, and ends the tree when the
 * agent's socket closes. SCRATCH, unless empty, is a directory that lasts as long. */
#include "agent/keeper.h"
#include "format/frame.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { CPUS_MAX = 16384, CANNOT_RUN_STATUS = 127, SCRATCH_TRIES = 3 };

static void tell(json_t *head)
{
    frame_send(KEEPER_AGENT_FD, &(struct frame){head, NULL, 0, -1}, NULL);
    json_decref(head);
}

static void pin_to(char *cpus)
{
    AUTO_FREE cpu_set_t *mask = xcalloc(1, CPU_ALLOC_SIZE(CPUS_MAX));
    for (const char *cpu; (cpu = strtok_r(cpus, ",", &cpus));)
        CPU_SET_S(strtoul(cpu, NULL, 10), CPU_ALLOC_SIZE(CPUS_MAX), mask);
    if (CPU_COUNT_S(CPU_ALLOC_SIZE(CPUS_MAX), mask) > 0)
        sched_setaffinity(0, CPU_ALLOC_SIZE(CPUS_MAX), mask);
}

static _Noreturn void become(char **argv, char *cpus, pid_t keeper)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != keeper)
        _exit(CANNOT_RUN_STATUS);
    setpgid(0, 0);
    pin_to(cpus);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(argv[0], argv);

    AUTO_FREE char *reason = xformat("cannot run %s: %s", argv[0], strerror(errno));
    tell(json_pack("{ss so}", "type", "unstartable", "reason", json_from_message(reason)));
    _exit(CANNOT_RUN_STATUS);
}

static pid_t parent_of(const char *pid)
{
    AUTO_FREE char *path = xformat("/proc/%s/stat", pid);
    AUTO_FREE char *stat = file_read(path, 4096, NULL, NULL);
    const char *name_end = stat ? strrchr(stat, ')') : NULL;
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/* Only our own children, whose ids cannot be reused before we reap them. */
static void kill_children(void)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && parent_of(entry->d_name) == getpid())
            kill(pid, SIGKILL);
    }
    closedir(processes);
}

/* The children of each generation that dies become ours. */
static void clear_tree(const sigset_t *child_signal)
{
    for (;;) {
        pid_t reaped;
        while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
            continue;
        if (reaped < 0)
            return;
        kill_children();
        sigtimedwait(child_signal, NULL, &(struct timespec){.tv_nsec = 50000000});
    }
}

/* Reaps orphans on the way. The program stays a zombie, so that its group id stays ours. */
static bool has_exited(pid_t program)
{
    for (;;) {
        siginfo_t info = {0};
        if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid == 0)
            return false;
        if (info.si_pid == program)
            return true;
        waitpid(info.si_pid, NULL, 0);
    }
}

static void watch_over(pid_t program, const sigset_t *child_signal)
{
    struct pollfd waits[] = {{signalfd(-1, child_signal, SFD_NONBLOCK), POLLIN, 0},
                             {KEEPER_AGENT_FD, POLLIN, 0}};
    bool killed = false;
    while (poll(waits, COUNT_OF(waits), -1), true) {
        struct signalfd_siginfo ignored;
        while (read(waits[0].fd, &ignored, sizeof ignored) > 0)
            continue;
        if (has_exited(program))
            break;
        if (!waits[1].revents)
            continue;
        struct frame order;
        bool heard = frame_receive(KEEPER_AGENT_FD, &order, -1, NULL) == 1;
        int number = heard ? json_int_at(order.head, "number") : SIGKILL;
        frame_clear(&order);
        /* The program may have left its group. */
        if (kill(-program, number) < 0 || getpgid(program) != program)
            kill(program, number);
        killed |= number == SIGKILL;
        if (!heard)
            waits[1].fd = -1;
    }
    kill(-program, SIGKILL);
    int status;
    waitpid(program, &status, 0);
    killed &= WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    tell(json_pack("{ss si sb}", "type", "exited", "status", status, "killed", killed));
}

int main(int argc, char **argv)
{
    if (argc < 4)
        return STATUS_USAGE;
    const char *scratch = argv[2];
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    fcntl(KEEPER_AGENT_FD, F_SETFD, FD_CLOEXEC);

    pid_t keeper = getpid();
    pid_t program = *scratch && mkdir(scratch, 0700) < 0 ? -1 : fork();
    if (program == 0)
        become(argv + 3, argv[1], keeper);
    if (program < 0) {
        AUTO_FREE char *reason = xformat("cannot start %s: %s", argv[3], strerror(errno));
        tell(json_pack("{ss so}", "type", "unstartable", "reason", json_from_message(reason)));
        return STATUS_FAILED;
    }
    setpgid(program, program);
    close(KEEPER_EXTRA_FD);
    watch_over(program, &child_signal);
    clear_tree(&child_signal);
    /* Workers that are still dying may add files to it. */
    for (int i = 0; *scratch && i < SCRATCH_TRIES && file_remove_tree(scratch, NULL) < 0; i++)
        usleep(100000);
    return STATUS_DONE;
}
