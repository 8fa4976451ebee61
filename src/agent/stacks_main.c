/* stacks PID [force]
 *
 * Prints the state and native stack of a worker's processes, and has Python print its own. */
#include "agent/proctree.h"
#include "util/alloc.h"
#include "util/file.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#ifdef HAVE_LIBDW
#include <elfutils/libdwfl.h>
#endif

enum { PROCESSES_MAX = 8, FRAMES_MAX = 24 };

/* As in src/python/sitecustomize.py. */
#define PYTHON_STACK_SIGNAL (SIGRTMIN + 9)

struct walk {
    int frames;
    bool in_interpreter;
};

#ifdef HAVE_LIBDW
static int print_frame(Dwfl_Frame *frame, void *context)
{
    struct walk *walk = context;
    Dwarf_Addr address;
    bool is_innermost;
    if (!dwfl_frame_pc(frame, &address, &is_innermost))
        return DWARF_CB_ABORT;
    address -= !is_innermost;
    Dwfl_Module *module = dwfl_addrmodule(dwfl_thread_dwfl(dwfl_frame_thread(frame)), address);
    const char *file =
        module ? dwfl_module_info(module, NULL, NULL, NULL, NULL, NULL, NULL, NULL) : NULL;
    const char *function = module ? dwfl_module_addrname(module, address) : NULL;
    file = file ? basename(file) : "?";
    if (walk->frames == 0)
        walk->in_interpreter = strstr(file, "python");
    printf("  #%-2d %.160s in %s\n", walk->frames, function ? function : "?", file);
    return ++walk->frames < FRAMES_MAX ? DWARF_CB_OK : DWARF_CB_ABORT;
}

static void print_native(pid_t pid, struct walk *walk)
{
    static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_linux_proc_find_elf,
                                             .find_debuginfo = dwfl_build_id_find_debuginfo};
    unsetenv("DEBUGINFOD_URLS");
    Dwfl *session = dwfl_begin(&callbacks);
    if (session && dwfl_linux_proc_report(session, pid) == 0 &&
        dwfl_report_end(session, NULL, NULL) == 0 &&
        dwfl_linux_proc_attach(session, pid, false) == 0)
        dwfl_getthread_frames(session, pid, print_frame, walk);
    dwfl_end(session);
}
#else
static void print_native(pid_t pid, struct walk *walk)
{
    (void)pid, (void)walk;
}
#endif

static bool catches_stack_signal(pid_t pid)
{
    AUTO_FREE char *path = xformat("/proc/%d/status", pid);
    AUTO_FREE char *status = file_read(path, 1 << 20, NULL, NULL);
    const char *line = status ? strstr(status, "SigCgt:") : NULL;
    return line && strtoull(line + strlen("SigCgt:"), NULL, 16) >> (PYTHON_STACK_SIGNAL - 1) & 1;
}

static const char *describe_state(char state)
{
    return state == 'R'                   ? "running"
           : state == 'T' || state == 't' ? "stopped"
           : state == 'D'                 ? "waiting in the kernel"
                                          : "waiting";
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return STATUS_USAGE;
    size_t count;
    AUTO_FREE struct process *tree = proctree_list((pid_t)strtol(argv[1], NULL, 10), &count);
    bool python_asked = false;
    for (size_t i = 0; i < count && i < PROCESSES_MAX; i++) {
        if (tree[i].exiting)
            continue;
        printf("stack of process %d (%s), %s:\n", tree[i].pid, tree[i].name,
               describe_state(tree[i].state));
        struct walk walk = {0};
        /* Attaching to one that is stuck in the kernel would hang us too. */
        if (tree[i].state != 'D')
            print_native(tree[i].pid, &walk);
        if (python_asked || !catches_stack_signal(tree[i].pid))
            continue;
        python_asked = true;
        /* Python prints without its lock, which can crash an interpreter that is at work. */
        if (argc > 2 || tree[i].state != 'R' || (walk.frames && !walk.in_interpreter))
            tgkill(tree[i].pid, tree[i].pid, PYTHON_STACK_SIGNAL);
    }
    /* The agent reads what Python has printed once we exit. */
    if (python_asked)
        usleep(300000);
    return STATUS_DONE;
}
