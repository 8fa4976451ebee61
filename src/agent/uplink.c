/* The agent's link to the leader, and finding or becoming another when that one is gone. The rules
 * are in control/succession.h. */
#include "agent/group.h"
#include "agent/leader.h"
#include "cluster/address.h"
#include "control/outbox.h"
#include "control/succession.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>

static const double LOOK_FIRST_S = 0.005, LOOK_SLOWEST_S = 1, JOIN_PATIENCE_S = 60;

/* Reading the run directory, or claiming the lead. The lane has it while `busy`. */
struct look {
    bool busy;
    const char *dir;
    struct journal_tip tip;
    json_t *pulse;
    unsigned char key[LINK_KEY_BYTES];
    struct takeover *takeover;
    bool failed;
    struct error err;
};

struct uplink {
    struct agent *agent;
    struct link *link;
    bool greeted;          /* the leader knows who is on this link */
    bool outcast;          /* it counted us as lost; we join anew once our workers are gone */
    json_t *known_address; /* of the leader that we follow */
    struct outbox *outbox;
    struct succession succession;
    struct lease lease;
    struct watch *tick, *next_look;

    struct lane *lane; /* made at first need */
    struct look look;
    double search_began_s, look_period_s;
    struct dialer *dialer;
    int dialled_epoch;
    char *fault;
};

static void send_now(void *uplink, json_t *head, const void *body, size_t size)
{
    link_send(((struct uplink *)uplink)->link, head, body, size);
}

void agent_tell_leader(struct agent *agent, json_t *head, const void *body, size_t size)
{
    struct uplink *uplink = agent->uplink;
    if (outbox_note_event(uplink->outbox, head, body, size) && uplink->link && uplink->greeted)
        send_now(uplink, head, body, size);
    else
        json_decref(head);
}

bool uplink_has_leader(const struct uplink *uplink)
{
    return uplink->link || uplink->agent->welcome;
}

static void greet(struct uplink *uplink)
{
    struct agent *agent = uplink->agent;
    uplink->greeted = true;
    if (agent->welcome && !uplink->outcast) {
        outbox_replay(uplink->outbox, agent->id, uplink->succession.opened, send_now, uplink);
        return;
    }
    json_t *hello = json_pack("{ss sO ss}", "type", "hello", "record", agent->record, "met_by",
                              rendezvous_method(agent->rendezvous));
    if (agent->welcome)
        json_object_update_new(
            hello, json_pack("{si si}", "was", agent->id, "opened", uplink->succession.opened));
    send_now(uplink, hello, NULL, 0);
}

void uplink_on_progress(struct uplink *uplink)
{
    if (!uplink->outcast || uplink->greeted || !uplink->link || uplink->agent->groups)
        return;
    shelf_clear(uplink->agent);
    outbox_reset(uplink->outbox);
    greet(uplink);
}

static void stop_dialling(struct uplink *uplink)
{
    dialer_destroy(uplink->dialer);
    uplink->dialer = NULL;
}

static void search(struct uplink *uplink)
{
    if (uplink->search_began_s || !uplink->succession.searching || uplink->agent->finishing)
        return;
    uplink->search_began_s = clock_steady_s();
    /* All agents look at once, so many of them must each look seldom. */
    uplink->look_period_s =
        LOOK_FIRST_S * (1 + json_int_at(uplink->agent->welcome, "agents") / 16.0);
    watch_after(uplink->next_look, 0);
}

static void end_search(struct uplink *uplink)
{
    uplink->search_began_s = 0;
    watch_stop(uplink->next_look);
    stop_dialling(uplink);
}

void uplink_close(struct uplink *uplink)
{
    link_destroy(uplink->link);
    uplink->link = NULL;
    uplink->greeted = false;
}

void uplink_lose(struct uplink *uplink)
{
    uplink_close(uplink);
    succession_unlinked(&uplink->succession);
    search(uplink);
}

static void renew_lease(struct uplink *uplink)
{
    struct agent *agent = uplink->agent;
    const struct leader *leader = agent->leader;
    bool renewed = leader_is_leading(leader) ? leader_has_company(leader) &&
                                                   lease_lead(&uplink->lease, clock_steady_s(),
                                                              scribe_unconfirmed_s(leader->scribe))
                                             : lease_heard(&uplink->lease, clock_steady_s());
    if (renewed)
        groups_renew_lease(agent, uplink->lease.until_s);
}

static void on_frame(void *context, const struct frame *frame)
{
    struct uplink *uplink = context;
    struct agent *agent = uplink->agent;
    if (frame)
        renew_lease(uplink);
    if (!frame && !agent->welcome) {
        /* One task is enough to say so. */
        if (!agent->finishing && (agent->options->launch.task == 1 || agent->options->join))
            say("lost the run's leader before the start: %s", link_fault(uplink->link));
        uplink_close(uplink);
        agent_finish(agent, STATUS_STOPPED);
    } else if (!frame) {
        uplink_lose(uplink);
    } else if (json_text_is(frame->head, "type", "outcast")) {
        uplink->outcast = true;
        uplink->greeted = false;
        groups_kill_all(agent);
        uplink_on_progress(uplink);
    } else if (!json_text_is(frame->head, "type", "ping")) {
        outbox_note_command(uplink->outbox, frame->head);
        agent_obey(agent, frame);
    }
    if (frame && !uplink->look.takeover) {
        succession_heard(&uplink->succession);
        if (uplink->search_began_s)
            end_search(uplink);
    }
}

void uplink_attach(struct uplink *uplink, struct link *link, int epoch)
{
    const struct agent *agent = uplink->agent;
    const struct experiment *experiment =
        agent->experiment ? agent->experiment : agent->options->experiment;
    AUTO_FREE char *address = link_address(link, true);
    json_decref(uplink->known_address);
    uplink->known_address = json_pack("[s]", address);
    uplink_close(uplink);
    uplink->link = link;
    succession_linked(&uplink->succession, epoch);
    link_deliver_to(link, on_frame, uplink);
    if (experiment && !leader_is_leading(agent->leader))
        link_keep_alive(link, experiment->timeouts.node_s);
    if (uplink->outcast)
        uplink_on_progress(uplink);
    else
        greet(uplink);
}

static void on_tick(void *context)
{
    struct uplink *uplink = context;
    struct agent *agent = uplink->agent;
    watch_after(uplink->tick, uplink->lease.tick_s);
    lease_tick(&uplink->lease, clock_steady_s());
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

void uplink_on_welcome(struct uplink *uplink)
{
    const struct agent *agent = uplink->agent;
    uplink->outcast = false;
    uplink->succession.timeout_s = agent->experiment->timeouts.node_s;
    lease_begin(&uplink->lease, uplink->succession.timeout_s, clock_steady_s());
    renew_lease(uplink);
    uplink->succession.self = agent->id;
    uplink->succession.opened = json_int_at(agent->welcome, "opened");
    succession_linked(&uplink->succession, json_int_at(agent->welcome, "epoch"));
    if (!leader_is_leading(agent->leader))
        link_keep_alive(uplink->link, uplink->succession.timeout_s);
    on_tick(uplink);
}

static void on_dialled(void *context, struct link *link, const char *fault)
{
    struct uplink *uplink = context;
    free(uplink->fault);
    uplink->fault = fault ? xstrdup(fault) : NULL;
    if (!link && dialer_was_refused(uplink->dialer)) {
        succession_refused(&uplink->succession, uplink->dialled_epoch, clock_steady_s());
        watch_after(uplink->next_look, 0);
    }
    stop_dialling(uplink);
    if (link)
        uplink_attach(uplink, link, uplink->dialled_epoch);
}

static void dial(struct uplink *uplink)
{
    const json_t *header = uplink->look.tip.header;
    int epoch = json_int_at(header, "epoch");
    if (uplink->dialer && uplink->dialled_epoch == epoch)
        return;
    stop_dialling(uplink);
    uplink->dialled_epoch = epoch;
    bool known = epoch == uplink->succession.epoch && uplink->known_address;
    json_auto_t *addresses =
        known ? json_incref(uplink->known_address) : address_candidates(json_at(header, "leader"));
    uplink->dialer = dialer_create(addresses, json_int_at(header, "leader.port"), uplink->look.key,
                                   on_dialled, uplink);
}

static void do_look(void *context)
{
    struct look *look = &((struct uplink *)context)->look;
    if (look->takeover) {
        takeover_claim(look->takeover);
        return;
    }
    bool has_key = look->tip.header != NULL;
    json_decref(look->pulse);
    look->pulse = rundir_read_pulse(look->dir);
    look->failed = (!has_key && rundir_read_key(look->dir, look->key, &look->err) < 0) ||
                   journal_peek(look->dir, &look->tip, &look->err) < 0;
}

static void looked(void *context);

static void submit_look(struct uplink *uplink)
{
    if (!uplink->lane)
        uplink->lane = lane_create();
    uplink->look.busy = true;
    lane_submit(uplink->lane, do_look, looked, uplink);
}

static void leave(struct uplink *uplink, const char *why)
{
    say("%s leaves the run: %s", json_text_at(uplink->agent->record, "host"), why);
    agent_finish(uplink->agent, uplink->agent->welcome ? STATUS_STOPPED : STATUS_FAILED);
}

static void decide(struct uplink *uplink)
{
    struct look *look = &uplink->look;
    const json_t *header = look->tip.header;
    int epoch = json_int_at(header, "epoch");
    struct sighting sighting = {
        .epoch = epoch,
        .opened = json_at(header, "leader.opened") ? json_int_at(header, "leader.opened") : epoch,
        .leader = json_int_at(header, "leader.agent"),
        .pulse =
            json_int_at(look->pulse, "epoch") == epoch ? json_double_at(look->pulse, "time") : 0,
    };
    enum succession_move move = succession_decide(&uplink->succession, &sighting, clock_steady_s());
    if (move == SUCCESSION_LEAVE) {
        leave(uplink, "it has been started again elsewhere");
    } else if (move == SUCCESSION_DIAL) {
        dial(uplink);
    } else if (move == SUCCESSION_CLAIM) {
        stop_dialling(uplink);
        look->takeover =
            takeover_create(uplink->agent, look->tip.segment, sighting.opened, sighting.leader,
                            succession_wait_for_predecessor_s(&uplink->succession));
        submit_look(uplink);
    }
}

static void looked(void *context)
{
    struct uplink *uplink = context;
    struct takeover *takeover = uplink->look.takeover;
    uplink->look.busy = false;
    uplink->look.takeover = NULL;
    if (takeover)
        takeover_finish(takeover);
    else if (uplink->search_began_s && !uplink->look.failed && !uplink->agent->finishing)
        decide(uplink);
}

static void on_next_look(void *context)
{
    struct uplink *uplink = context;
    const struct agent *agent = uplink->agent;
    if (agent->finishing)
        return;
    double patience_s = agent->experiment ? agent->experiment->timeouts.rendezvous_s +
                                                agent->experiment->timeouts.node_s
                                          : JOIN_PATIENCE_S;
    if (clock_steady_s() - uplink->search_began_s > patience_s) {
        AUTO_FREE char *why = xformat("it has had no leader for %.0f s (%s)", patience_s,
                                      uplink->look.busy     ? "the run directory does not answer"
                                      : uplink->look.failed ? uplink->look.err.text
                                      : uplink->fault       ? uplink->fault
                                                            : "no answer");
        leave(uplink, why);
        return;
    }
    double slowest_s = agent->experiment
                           ? succession_pulse_s(agent->experiment->timeouts.node_s) / 2
                           : LOOK_SLOWEST_S;
    watch_after(uplink->next_look, uplink->look_period_s);
    uplink->look_period_s =
        fmax(fmin(uplink->look_period_s * 1.2, slowest_s), uplink->look_period_s);
    if (uplink->look.busy)
        return;
    uplink->look.dir = agent->dir ? agent->dir : agent->options->output_dir;
    submit_look(uplink);
}

struct uplink *uplink_create(struct agent *agent)
{
    struct uplink *uplink = xmalloc(sizeof *uplink);
    *uplink = (struct uplink){.agent = agent,
                              .outbox = outbox_create(),
                              .succession = {.self = -1, .timeout_s = JOIN_PATIENCE_S},
                              .tick = watch_timer(on_tick, uplink),
                              .next_look = watch_timer(on_next_look, uplink)};
    return uplink;
}

void uplink_destroy(struct uplink *uplink)
{
    if (uplink->look.busy)
        return;
    uplink_close(uplink);
    stop_dialling(uplink);
    lane_destroy(uplink->lane);
    watch_destroy(uplink->tick);
    watch_destroy(uplink->next_look);
    outbox_destroy(uplink->outbox);
    json_decref(uplink->known_address);
    json_decref(uplink->look.tip.header);
    json_decref(uplink->look.pulse);
    free(uplink->fault);
    free(uplink);
}
