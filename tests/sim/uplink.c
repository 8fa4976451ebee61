/* uplink.c. */
#include "control/outbox.h"
#include "control/succession.h"
#include "group.h"
#include "leader.h"
#include "scenario.h"
#include "util/json.h"

#include <math.h>

/* The agent begins at 5 ms, and slows down as gently; that would be most of a seed's work. */
static const double LOOK_FIRST_S = 0.02, LOOK_SLOWING = 2;

struct uplink {
    struct agent *agent;
    struct link *link;
    bool greeted, outcast;
    struct outbox *outbox;
    struct succession succession;
    struct lease lease;
    struct timer tick, next_look;

    struct lane *lane;
    struct journal_tip tip;
    struct pulse pulse;
    bool look_failed;
    struct leader *claimant;
    double search_began_s, look_period_s;
    struct dialer dialer;
    int dialled_epoch;
};

static void send_now(void *uplink, json_t *head, const void *body, size_t size)
{
    (void)body, (void)size;
    link_send(((struct uplink *)uplink)->link, head);
}

void agent_tell_leader(struct agent *agent, json_t *event)
{
    struct uplink *uplink = agent->uplink;
    if (outbox_note_event(uplink->outbox, event, NULL, 0) && uplink->greeted)
        link_send(uplink->link, event);
    else
        json_decref(event);
}

static void greet(struct uplink *uplink)
{
    const struct agent *agent = uplink->agent;
    int opened = uplink->succession.opened;
    uplink->greeted = true;
    if (agent->id >= 0 && !uplink->outcast)
        outbox_replay(uplink->outbox, agent->id, opened, send_now, uplink);
    else
        link_send(uplink->link, json_pack("{ss so si si}", "type", "hello", "record",
                                          agent_record(agent), "was", agent->id, "opened", opened));
}

void uplink_on_progress(struct uplink *uplink)
{
    if (!uplink->outcast || uplink->greeted || !uplink->link || uplink->agent->groups)
        return;
    json_array_clear(uplink->agent->shelf);
    outbox_reset(uplink->outbox);
    greet(uplink);
}

static void search(struct uplink *uplink)
{
    if (uplink->search_began_s || !uplink->succession.searching || uplink->agent->finishing)
        return;
    uplink->search_began_s = now_s();
    uplink->look_period_s = LOOK_FIRST_S + 0.005 * scenario.nodes / 16;
    timer_after(&uplink->next_look, 0);
}

static void end_search(struct uplink *uplink)
{
    uplink->search_began_s = 0;
    timer_stop(&uplink->next_look);
    timer_stop(&uplink->dialer.timer);
}

void uplink_close(struct uplink *uplink)
{
    link_close(uplink->link);
    uplink->link = NULL;
    uplink->greeted = false;
}

void uplink_lose(struct uplink *uplink)
{
    trace(&uplink->agent->host, "has no link to a leader");
    uplink_close(uplink);
    succession_unlinked(&uplink->succession);
    search(uplink);
}

static void renew_lease(struct uplink *uplink)
{
    struct agent *agent = uplink->agent;
    const struct leader *leader = agent->leader;
    bool renewed = leader_is_leading(leader) ? json_array_size(leader->history.state->agents) > 1 &&
                                                   lease_lead(&uplink->lease, now_s(),
                                                              scribe_unconfirmed_s(leader->scribe))
                                             : lease_heard(&uplink->lease, now_s());
    if (renewed)
        groups_renew_lease(agent, uplink->lease.until_s);
}

static void on_message(void *context, json_t *message)
{
    struct uplink *uplink = context;
    struct agent *agent = uplink->agent;
    if (message)
        renew_lease(uplink);
    if (!message && agent->id < 0) {
        agent_finish(agent);
    } else if (!message) {
        uplink_lose(uplink);
    } else if (json_text_is(message, "type", "outcast")) {
        trace(&agent->host, "is cast out");
        uplink->outcast = true;
        uplink->greeted = false;
        groups_kill_all(agent);
        uplink_on_progress(uplink);
    } else if (message != PING) {
        outbox_note_command(uplink->outbox, message);
        agent_obey(agent, message);
    }
    if (message && !uplink->claimant) {
        succession_heard(&uplink->succession);
        end_search(uplink);
    }
}

void uplink_attach(struct uplink *uplink, struct link *link, int epoch)
{
    trace(&uplink->agent->host, "links to the leader of epoch %d", epoch);
    uplink_close(uplink);
    uplink->link = link;
    succession_linked(&uplink->succession, epoch);
    link_deliver_to(link, on_message, uplink);
    if (!leader_is_leading(uplink->agent->leader))
        link_keep_alive(link);
    if (uplink->outcast)
        uplink_on_progress(uplink);
    else
        greet(uplink);
}

static void on_tick(void *context)
{
    struct uplink *uplink = context;
    struct agent *agent = uplink->agent;
    timer_after(&uplink->tick, uplink->lease.tick_s);
    lease_tick(&uplink->lease, now_s());
    if (leader_is_leading(agent->leader)) {
        renew_lease(uplink);
        members_on_tick(agent->leader);
    } else if (succession_tick(&uplink->succession)) {
        groups_kill_all(agent);
        /* What still comes over this link may be from before we were counted as lost. */
        if (uplink->succession.silent_ticks == SUCCESSION_TICKS_OF_LEASE)
            uplink_lose(uplink);
    }
    search(uplink);
}

void uplink_on_welcome(struct uplink *uplink, const json_t *welcome)
{
    uplink->outcast = false;
    lease_begin(&uplink->lease, scenario.timeout_s, now_s());
    renew_lease(uplink);
    uplink->succession.self = uplink->agent->id;
    uplink->succession.opened = json_int_at(welcome, "opened");
    succession_linked(&uplink->succession, json_int_at(welcome, "epoch"));
    on_tick(uplink);
}

static void on_dialled(void *context, struct link *link)
{
    struct uplink *uplink = context;
    if (link) {
        uplink_attach(uplink, link, uplink->dialled_epoch);
    } else if (!uplink->search_began_s) {
        agent_finish(uplink->agent);
    } else if (uplink->dialer.refused) {
        succession_refused(&uplink->succession, uplink->dialled_epoch, now_s());
        timer_after(&uplink->next_look, 0);
    }
}

void uplink_meet(struct uplink *uplink, int port)
{
    dialer_start(&uplink->dialer, &uplink->agent->host, port, on_dialled, uplink);
}

static void dial(struct uplink *uplink, int epoch)
{
    if (uplink->dialer.timer.ticket && uplink->dialled_epoch == epoch)
        return;
    uplink->dialled_epoch = epoch;
    uplink_meet(uplink, json_int_at(uplink->tip.header, "leader.port"));
}

static void claim(void *uplink)
{
    takeover_claim(((struct uplink *)uplink)->claimant);
}

static void claimed(void *context)
{
    struct uplink *uplink = context;
    struct leader *claimant = uplink->claimant;
    uplink->claimant = NULL;
    takeover_finish(claimant);
}

static void look(void *context)
{
    struct uplink *uplink = context;
    uplink->pulse = disk_read_pulse();
    uplink->look_failed = journal_peek_in(&DISK_SEGMENTS, RUN_DIR, &uplink->tip, NULL) < 0;
}

static void looked(void *context)
{
    struct uplink *uplink = context;
    if (!uplink->search_began_s || uplink->look_failed || uplink->agent->finishing)
        return;
    const json_t *header = uplink->tip.header;
    int epoch = json_int_at(header, "epoch");
    int opened = json_int_at(header, "leader.opened");
    struct sighting sighting = {.epoch = epoch,
                                .opened = opened ? opened : epoch,
                                .leader = json_int_at(header, "leader.agent"),
                                .pulse = uplink->pulse.epoch == epoch ? uplink->pulse.time_s : 0};
    enum succession_move move = succession_decide(&uplink->succession, &sighting, now_s());
    if (move == SUCCESSION_LEAVE) {
        agent_finish(uplink->agent);
    } else if (move == SUCCESSION_DIAL) {
        dial(uplink, epoch);
    } else if (move == SUCCESSION_CLAIM) {
        timer_stop(&uplink->dialer.timer);
        uplink->claimant = takeover_create(uplink->agent, uplink->tip.segment, &sighting,
                                           succession_wait_for_predecessor_s(&uplink->succession));
        lane_add(uplink->lane, claim, claimed, uplink);
    }
}

static void on_next_look(void *context)
{
    struct uplink *uplink = context;
    double patience_s = scenario.experiment->timeouts.rendezvous_s + scenario.timeout_s;
    if (now_s() - uplink->search_began_s > patience_s)
        agent_finish(uplink->agent);
    if (uplink->agent->finishing)
        return;
    double period_s = uplink->look_period_s;
    timer_after(&uplink->next_look, period_s);
    uplink->look_period_s =
        fmax(fmin(period_s * LOOK_SLOWING, succession_pulse_s(scenario.timeout_s) / 2), period_s);
    if (!lane_is_busy(uplink->lane))
        lane_add(uplink->lane, look, looked, uplink);
}

static void clear(void *context)
{
    struct uplink *uplink = context;
    outbox_destroy(uplink->outbox);
    json_decref(uplink->tip.header);
}

struct uplink *uplink_create(struct agent *agent)
{
    struct uplink *uplink = allocate(sizeof *uplink, clear);
    *uplink = (struct uplink){.agent = agent,
                              .outbox = outbox_create(),
                              .succession = {.self = -1, .timeout_s = scenario.timeout_s},
                              .tick = timer_for(&agent->host, on_tick, uplink),
                              .next_look = timer_for(&agent->host, on_next_look, uplink),
                              .lane = lane_for(&agent->host)};
    return uplink;
}
