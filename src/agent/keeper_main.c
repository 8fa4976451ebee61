/* keeper [--ignore-warning] CPUS SCRATCH PROGRAM [ARG]...
 * keeper --adopt PID
 *
 * Runs one program, reports its exit, and leaves nothing of it behind: as a subreaper it inherits
 * every orphan below it. It exits only when the whole tree is gone, and ends the tree when the
 * agent's socket closes. SCRATCH, unless empty, is a directory that lasts as long.
 *
 * The second form is for a fork of a paused worker, which has started the program itself. */
#include "agent/keeper.h"
#include "agent/offspring.h"
#include "format/frame.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json.h"

#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { CPUS_MAX = 16384, CANNOT_RUN_STATUS = 127, SCRATCH_TRIES = 3, TICK_MS = 100 };

/* From the program: start or stop inheriting orphans, so that its paused copy can leave the tree.
 * The same signal is the answer, to the main thread, which alone has it blocked. */
#define TOGGLE_SIGNAL (SIGRTMIN + 10)

struct ward {
    pid_t pid; /* and its process group */
    bool letting_go;
    bool told_to_stop, killed;
    bool leased;
    double lease_left_s;
    struct pollfd signals, agent;
};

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

/* The children of each generation that dies become ours. */
static void clear_tree(const sigset_t *child_signal)
{
    for (;;) {
        pid_t reaped;
        while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
            continue;
        if (reaped < 0)
            return;
        offspring_signal(SIGKILL, NULL, NULL);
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

static void take_signals(struct ward *ward)
{
    struct signalfd_siginfo info;
    while (read(ward->signals.fd, &info, sizeof info) > 0) {
        if ((int)info.ssi_signo != TOGGLE_SIGNAL || (pid_t)info.ssi_pid != ward->pid)
            continue;
        ward->letting_go = !ward->letting_go;
        prctl(PR_SET_CHILD_SUBREAPER, !ward->letting_go);
        syscall(SYS_tgkill, ward->pid, ward->pid, TOGGLE_SIGNAL);
    }
}

static void signal_ward(struct ward *ward, int number)
{
    /* The program may have left its group. */
    if (kill(-ward->pid, number) < 0 || getpgid(ward->pid) != ward->pid)
        kill(ward->pid, number);
    ward->killed |= number == SIGKILL;
    ward->told_to_stop |= number != SIGKILL && number != SIGCONT && number < SIGRTMIN;
}

static void take_order(struct ward *ward)
{
    struct frame order;
    if (frame_receive(KEEPER_AGENT_FD, &order, -1, NULL) != 1) {
        ward->agent.fd = -1;
        signal_ward(ward, SIGKILL);
    } else if (json_text_is(order.head, "type", "renew")) {
        ward->leased = true;
        /* After a suspension, the agent's first renewal is from before it. */
        ward->lease_left_s = fmax(ward->lease_left_s, json_double_at(order.head, "lease_s"));
    } else {
        signal_ward(ward, json_int_at(order.head, "number"));
    }
    frame_clear(&order);
}

static void wait_for_news(struct ward *ward, bool briefly)
{
    struct pollfd waits[] = {ward->signals, ward->agent};
    double start_s = clock_steady_s();
    poll(waits, COUNT_OF(waits), briefly || ward->leased ? TICK_MS : -1);
    /* Any longer, and we were suspended too, as is a whole job: that is not the agent's fault. */
    double waited_s = clock_steady_s() - start_s;
    double most_s = 2e-3 * TICK_MS;
    ward->lease_left_s -= waited_s < most_s ? waited_s : most_s;
    take_signals(ward);
    if (waits[1].revents)
        take_order(ward);
    if (ward->leased && ward->lease_left_s <= 0)
        signal_ward(ward, SIGKILL);
}

/* All signals are blocked here, so these stay pending. */
static bool job_was_signalled(void)
{
    sigset_t pending;
    sigpending(&pending);
    return sigismember(&pending, SIGTERM) || sigismember(&pending, SIGUSR1);
}

static bool is_stopping(const struct offspring *child, void *context)
{
    const struct ward *ward = context;
    if (child->pid == ward->pid || waitpid(child->pid, NULL, WNOHANG) < 0)
        return false;
    /* One that was reaped just now counts once more: its own children may have been missed. */
    return job_was_signalled() || child->group == ward->pid;
}

static void watch_over(pid_t program, const sigset_t *child_signal)
{
    sigset_t wanted = *child_signal;
    sigaddset(&wanted, TOGGLE_SIGNAL);
    struct ward ward = {.pid = program,
                        .signals = {signalfd(-1, &wanted, SFD_NONBLOCK), POLLIN, 0},
                        .agent = {KEEPER_AGENT_FD, POLLIN, 0}};
    tell(json_pack("{ss si si}", "type", "started", "keeper", getpid(), "program", program));
    while (!has_exited(program))
        wait_for_news(&ward, false);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    /* A stop signal ends a shell at once, while the real program below it is still saving. */
    while ((ward.told_to_stop || job_was_signalled()) && !ward.killed &&
           offspring_signal(0, is_stopping, &ward) > 0)
        wait_for_news(&ward, true);

    kill(-program, SIGKILL);
    int status;
    waitpid(program, &status, 0);
    tell(json_pack("{ss si sb sb}", "type", "exited", "status", status, "killed",
                   ward.killed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "signalled",
                   job_was_signalled()));
}

static pid_t start_program(char *cpus, const char *scratch, char **argv)
{
    pid_t keeper = getpid();
    pid_t program = *scratch && mkdir(scratch, 0700) < 0 ? -1 : fork();
    if (program == 0)
        become(argv, cpus, keeper);
    if (program < 0) {
        AUTO_FREE char *reason = xformat("cannot start %s: %s", argv[0], strerror(errno));
        tell(json_pack("{ss so}", "type", "unstartable", "reason", json_from_message(reason)));
    }
    return program;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--ignore-warning") == 0) {
        /* For the program to inherit. Here it is blocked, and so still becomes pending. */
        signal(SIGUSR1, SIG_IGN);
        argc--;
        argv++;
    }
    bool adopting = argc == 3 && strcmp(argv[1], "--adopt") == 0;
    if (argc < 4 && !adopting)
        return STATUS_USAGE;
    const char *scratch = adopting ? "" : argv[2];
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    fcntl(KEEPER_AGENT_FD, F_SETFD, FD_CLOEXEC);

    pid_t program =
        adopting ? (pid_t)strtol(argv[2], NULL, 10) : start_program(argv[1], scratch, argv + 3);
    if (program <= 1)
        return STATUS_FAILED;
    setpgid(program, program);
    close(KEEPER_EXTRA_FD);
    watch_over(program, &child_signal);
    clear_tree(&child_signal);
    /* Workers that are still dying may add files to it. */
    for (int i = 0; *scratch && i < SCRATCH_TRIES && file_remove_tree(scratch, NULL) < 0; i++)
        usleep(100000);
    tell(json_pack("{ss}", "type", "empty"));
    return STATUS_DONE;
}
