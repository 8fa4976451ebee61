#include "control/succession.h"

#include <math.h>

static const double PULSES_MISSED = 3;

/* Claims that collide are harmless, so the line may bunch up toward its end. */
static const double TURN_S = 0.2;

/* A leader hears an agent up to a tick before that one last hears the leader, so an agent may count
 * as lost 7 ticks after that. */
static const double LEASE_TICKS = SUCCESSION_TICKS_OF_LEASE + 0.5;

/* After a pause, what has come meanwhile is read within this part of a tick. */
static const double CATCH_UP_TICKS = 1.0 / 64;

double succession_pulse_s(double timeout_s)
{
    return fmin(timeout_s / 16, 1);
}

void succession_linked(struct succession *succession, int epoch)
{
    succession->epoch = epoch;
    succession->linked = true;
}

void succession_heard(struct succession *succession)
{
    succession->silent_ticks = 0;
    succession->searching = false;
}

static void begin_search(struct succession *succession)
{
    if (!succession->searching)
        succession->last.epoch = 0;
    succession->searching = true;
}

void succession_unlinked(struct succession *succession)
{
    succession->linked = false;
    begin_search(succession);
}

bool succession_tick(struct succession *succession)
{
    if (++succession->silent_ticks >= SUCCESSION_TICKS_TO_SUSPECT)
        begin_search(succession);
    return succession->silent_ticks >= SUCCESSION_TICKS_OF_LEASE;
}

void succession_refused(struct succession *succession, int epoch, double now_s)
{
    if (epoch != succession->last.epoch || succession->known_dead)
        return;
    succession->known_dead = true;
    succession->dead_since_s = now_s;
}

static double turn_s(const struct succession *succession)
{
    int self = succession->self;
    int place = self > succession->last.leader ? self - succession->last.leader - 1 : self + 1;
    return fmin(TURN_S, succession->timeout_s / 64) * log2(1 + place);
}

enum succession_move succession_decide(struct succession *succession,
                                       const struct sighting *sighting, double now_s)
{
    if (succession->opened && sighting->opened != succession->opened)
        return SUCCESSION_LEAVE;
    if (sighting->epoch != succession->last.epoch)
        succession->known_dead = false;
    if (sighting->epoch != succession->last.epoch || sighting->pulse != succession->last.pulse)
        succession->unchanged_since_s = now_s;
    succession->last = *sighting;

    double gone_s = succession->known_dead
                        ? succession->dead_since_s
                        : succession->unchanged_since_s +
                              PULSES_MISSED * succession_pulse_s(succession->timeout_s);
    if (succession->self >= 0 && now_s >= gone_s + turn_s(succession))
        return SUCCESSION_CLAIM;
    bool has_link = succession->linked && sighting->epoch == succession->epoch;
    return has_link || succession->known_dead ? SUCCESSION_WAIT : SUCCESSION_DIAL;
}

double succession_wait_for_predecessor_s(const struct succession *succession)
{
    /* If it is only slow, it finds its successor at its next pulse. */
    return succession->known_dead ? 0
                                  : succession->timeout_s * (SUCCESSION_TICKS_OF_LEASE + 1) /
                                        SUCCESSION_TICKS_PER_TIMEOUT;
}

double succession_wait_for_agents_s(double timeout_s)
{
    /* It may be paused for nearly a lease before it yields, and theirs run from then. */
    return timeout_s * 2 * (SUCCESSION_TICKS_OF_LEASE + 1) / SUCCESSION_TICKS_PER_TIMEOUT;
}

bool succession_must_yield(double timeout_s, double unconfirmed_s)
{
    return unconfirmed_s > timeout_s * SUCCESSION_TICKS_TO_SUSPECT / SUCCESSION_TICKS_PER_TIMEOUT;
}

void lease_begin(struct lease *lease, double timeout_s, double now_s)
{
    double tick_s = timeout_s / SUCCESSION_TICKS_PER_TIMEOUT;
    if (!lease->tick_s)
        *lease = (struct lease){.tick_s = tick_s, .ticked_s = now_s, .read_s = now_s};
}

void lease_tick(struct lease *lease, double now_s)
{
    bool late = now_s - lease->ticked_s > lease->tick_s * (1 + CATCH_UP_TICKS);
    lease->read_s = late ? lease->ticked_s : now_s;
    lease->ticked_s = now_s;
}

static bool renew(struct lease *lease, double from_s)
{
    double until_s = from_s + LEASE_TICKS * lease->tick_s;
    bool moves = lease->tick_s > 0 && until_s > lease->until_s;
    if (moves)
        lease->until_s = until_s;
    return moves;
}

/* A message may have waited through a pause, so it only shows that the leader was there when we
 * had last read everything. */
bool lease_heard(struct lease *lease, double now_s)
{
    if (now_s - lease->ticked_s > lease->tick_s * CATCH_UP_TICKS)
        lease->read_s = lease->ticked_s;
    return renew(lease, lease->read_s);
}

/* Frozen storage alone must not end its workers, but after a lapse it may have a successor. */
bool lease_lead(struct lease *lease, double now_s, double unconfirmed_s)
{
    return renew(lease,
                 now_s < lease->until_s ? lease->ticked_s - lease->tick_s : now_s - unconfirmed_s);
}
