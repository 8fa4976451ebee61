/* Ending early: on request, at the same check on every rank, or by the worker's own verdict. */
#include "client/client.h"

#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <signal.h>

static volatile sig_atomic_t signalled;

static void note_signal(int number)
{
    (void)number;
    signalled = 1;
}

/* Slurm signals workers directly, and they must live to save. */
static void watch_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGUSR1};
    struct sigaction ours = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction current;
        if (sigaction(numbers[i], NULL, &current) == 0 && current.sa_handler == SIG_DFL)
            sigaction(numbers[i], &ours, NULL);
    }
}

int dettrain_should_stop(struct dettrain *run)
{
    if (run->socket < 0)
        return 0;
    if (!run->watching_signals) {
        run->watching_signals = true;
        watch_signals();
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
