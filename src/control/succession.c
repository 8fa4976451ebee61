#include "control/succession.h"

#include <math.h>

static const double PULSES_MISSED = 3;

/* Claims that collide are harmless, so the line may bunch up toward its end. */
static const double TURN_S = 0.2;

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
    /* The first tick may come just after the last word. */
    if (++succession->silent_ticks > SUCCESSION_TICKS_TO_SUSPECT)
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

bool succession_must_yield(double timeout_s, double unconfirmed_s)
{
    return unconfirmed_s > timeout_s * SUCCESSION_TICKS_TO_SUSPECT / SUCCESSION_TICKS_PER_TIMEOUT;
}
