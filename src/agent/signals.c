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

/* NULL for a signal that does not stop a run by default. */
static const char *cause_of(int number)
{
    switch (number) {
    case SIGINT:
        return "user";
    case SIGUSR1:
    case SIGUSR2:
        return "warning";
    case SIGTERM:
    case SIGHUP:
        return "signal";
    default:
        return NULL;
    }
}

static void ask_to_stop(struct agent *agent, int number, bool now)
{
    const char *name = sigabbrev_np(number);
    AUTO_FREE char *reason =
        xformat("SIG%s on %s", name ? name : "RT", json_text_at(agent->record, "host"));
    agent_tell_leader(agent,
                      json_pack("{ss ss* ss sb}", "type", "stop", "cause", cause_of(number),
                                "reason", reason, "now", now),
                      NULL, 0);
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
        ask_to_stop(agent, number, insistent);
    }
}

void signals_watch(struct agent *agent)
{
    struct sigaction hang_up;
    bool under_nohup = sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler == SIG_IGN;
    for (int number = 1; number < NSIG; number++) {
        bool stops = cause_of(number) || signals_pass_on(agent, number);
        if (stops && !(number == SIGHUP && under_nohup))
            signals[number] =
                (struct watched){agent, watch_signal(number, on_signal, &signals[number])};
    }
}
