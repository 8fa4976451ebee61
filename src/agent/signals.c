/* Any of these signals, on any agent, becomes one request to stop the run. */
#include "agent/internal.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

static struct watched {
    struct agent *agent;
    struct watch *watch;
} signals[NSIG];

bool signals_pass_on(const struct agent *agent, int number)
{
    return agent->options->passed_signals &&
           sigismember(agent->options->passed_signals, number) == 1;
}

static void on_signal(void *context)
{
    struct agent *agent = ((struct watched *)context)->agent;
    int number = (int)((struct watched *)context - signals);
    bool insistent = number == SIGINT && (agent->interrupted || agent->finishing);
    agent->interrupted |= number == SIGINT;
    if (signals_pass_on(agent, number))
        agent->passed_signal = number;
    if (agent->finishing && insistent) {
        loop_quit();
    } else if (!uplink_has_leader(agent->uplink) || (agent->options->join && !agent->welcome)) {
        agent_finish(agent, STATUS_STOPPED);
    } else {
        const char *name = sigabbrev_np(number);
        AUTO_FREE char *reason =
            xformat("SIG%s on %s", name ? name : "RT", json_text_at(agent->record, "host"));
        agent_tell_leader(agent,
                          json_pack("{ss ss ss sb}", "type", "stop", "cause",
                                    number == SIGINT    ? "user"
                                    : number == SIGUSR1 ? "warning"
                                                        : "signal",
                                    "reason", reason, "now", insistent),
                          NULL, 0);
    }
}

void signals_watch(struct agent *agent)
{
    struct sigaction hang_up;
    bool under_nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    for (int number = 1; number < NSIG; number++) {
        bool stops = number == SIGINT || number == SIGTERM || number == SIGUSR1 || number == SIGHUP;
        if ((stops || signals_pass_on(agent, number)) && !(number == SIGHUP && under_nohup))
            signals[number] =
                (struct watched){agent, watch_signal(number, on_signal, &signals[number])};
    }
}
