#include "agent/liveness.h"

#include "cluster/address.h"
#include "cluster/process.h"
#include "control/succession.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>
#include <poll.h>

enum { KNOCK_TIMEOUT_MS = 500 };

/* A firewall can refuse a connection too, so a refusal counts only with this many missed pulses. */
static const double PULSES_MISSED = 2;
static const double POLL_S = 0.05;

static json_t *read_pulse(const char *dir, const json_t *header)
{
    json_t *pulse = rundir_read_pulse(dir);
    if (json_int_at(pulse, "epoch") == json_int_at(header, "epoch"))
        return pulse;
    json_decref(pulse);
    return NULL;
}

static double last_sign_s(const char *dir, const json_t *header)
{
    json_auto_t *pulse = read_pulse(dir, header);
    return json_double_at(pulse ? pulse : header, "time");
}

static double missed_s(const json_t *header)
{
    return PULSES_MISSED * succession_pulse_s(json_double_at(header, "leader.lease_s"));
}

static double lease_s(const json_t *header)
{
    return json_double_at(header, "leader.lease_s") + missed_s(header);
}

bool liveness_has_ended(const struct run_state *state, const json_t *header)
{
    return state->phase > PHASE_RUNNING && state->epoch >= json_int_at(header, "epoch");
}

bool liveness_guess(const char *dir, const json_t *header, json_t **pulse)
{
    if (pulse)
        *pulse = read_pulse(dir, header);
    enum process_fate fate = process_fate(json_at(header, "leader"));
    if (fate != PROCESS_ELSEWHERE)
        return fate == PROCESS_ALIVE;
    return clock_wall_s() - last_sign_s(dir, header) < lease_s(header);
}

/* Whether the leader's node answers that nobody is listening. */
static bool is_refused(const json_t *leader)
{
    json_auto_t *candidates = address_candidates(leader);
    JSON_EACH(candidate, candidates) {
        struct sockaddr_storage address;
        socklen_t size =
            address_parse(json_string_value(candidate), json_int_at(leader, "port"), &address);
        AUTO_CLOSE int fd =
            socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        int cause = connect(fd, (struct sockaddr *)&address, size) < 0 ? errno : 0;
        if (cause == EINPROGRESS &&
            poll(&(struct pollfd){fd, POLLOUT, 0}, 1, KNOCK_TIMEOUT_MS) == 1)
            getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
        if (cause == 0 || cause == ECONNREFUSED)
            return cause == ECONNREFUSED;
    }
    return false;
}

/* Slurm requeues a job only after all of it has ended. */
static bool was_requeued(const json_t *leader, const json_t *self)
{
    return json_at(self, "job") && json_text_is(leader, "job", json_text_at(self, "job")) &&
           json_int_at(self, "incarnation") > json_int_at(leader, "incarnation");
}

bool liveness_settle(const char *dir, const json_t *header, const json_t *self)
{
    const json_t *leader = json_at(header, "leader");
    enum process_fate fate = process_fate(leader);
    if (fate != PROCESS_ELSEWHERE)
        return fate == PROCESS_ALIVE;
    double seen_s = last_sign_s(dir, header);
    double age_s = fmax(clock_wall_s() - seen_s, 0);
    if (was_requeued(leader, self) || age_s > 2 * lease_s(header))
        return false;

    /* Clocks may differ between nodes, so a recent pulse is watched rather than only dated. */
    bool refused = is_refused(leader);
    double pulses_s = missed_s(header);
    double patience_s = refused ? pulses_s - age_s : fmax(lease_s(header) - age_s, pulses_s);
    double began_s = clock_steady_s();
    for (bool told = false; last_sign_s(dir, header) == seen_s; clock_sleep(POLL_S)) {
        double waited_s = clock_steady_s() - began_s;
        if (waited_s > patience_s)
            return false;
        if (!told && waited_s > pulses_s)
            say("waiting up to %.0f s, to be sure that the run's agents on %s are gone",
                patience_s - waited_s, json_text_at(leader, "host"));
        told |= waited_s > pulses_s;
    }
    return true;
}
