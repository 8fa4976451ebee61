/* Ending early: on request, at the same check on every rank, or by the worker's own verdict. */
#include "client/client.h"

#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <signal.h>

static const int STOP_SIGNALS[] = {SIGTERM, SIGUSR1};

static volatile sig_atomic_t signalled, worker_process, is_helper;

/* Forked children inherit this. They live on while the worker saves, unless it ends them. */
static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (getpid() == worker_process) {
        signalled = 1;
    } else if (info->si_pid == worker_process && is_helper) {
        _exit(0);
    } else if (info->si_pid == worker_process || info->si_pid == getppid()) {
        signal(number, SIG_DFL);
        raise(number);
    }
}

/* Slurm signals workers directly, and they must live to save. */
static void watch_signals(int worker, bool replace_handlers)
{
    worker_process = worker;
    struct sigaction ours = {.sa_sigaction = on_signal, .sa_flags = SA_RESTART | SA_SIGINFO};
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        struct sigaction current;
        if (sigaction(STOP_SIGNALS[i], NULL, &current) == 0 &&
            (replace_handlers || current.sa_handler == SIG_DFL))
            sigaction(STOP_SIGNALS[i], &ours, NULL);
    }
}

void dettrain_shield_helper(int worker_pid)
{
    is_helper = 1;
    watch_signals(worker_pid, true);
}

int dettrain_should_stop(struct dettrain *run)
{
    if (run->socket < 0)
        return 0;
    if (!run->watching_signals) {
        run->watching_signals = true;
        watch_signals(getpid(), false);
    }
    if (signalled) {
        signalled = 0;
        if (client_send(run, json_pack("{ss}", "type", "stop_request"), NULL, 0, -1) < 0)
            return -1;
    }
    unsigned long long before = atomic_fetch_add(&run->page->stop_checks, WORKER_ONE_CHECK);
    if (!(before & WORKER_STOP_PENDING))
        return 0;
    if (run->stop_at_check < 0 && client_await(run, "stop_at", -1, NULL) < 0)
        return -1;
    return (int64_t)(before / WORKER_ONE_CHECK) >= run->stop_at_check;
}

void dettrain_give_up(struct dettrain *run, enum dettrain_verdict verdict, const char *reason)
{
    const char *name = verdict == DETTRAIN_BAD_INPUT         ? "bad_input"
                       : verdict == DETTRAIN_INVALID_HPARAMS ? "invalid"
                                                             : "failed";
    struct error kept = *client_error();
    struct error why;
    error_set(&why, "%s", reason ? reason : "gave up");
    json_t *head = json_pack("{ss ss so}", "type", "give_up", "verdict", name, "reason",
                             json_from_message(why.text));
    if (client_send(run, head, NULL, 0, -1) < 0 || run->socket < 0)
        say("%s", why.text);
    *client_error() = kept;
}
