/* members.c and parties.c. Guests come one at a time, and no node has a setup to run. */
#include "leader.h"
#include "scenario.h"
#include "util/alloc.h"
#include "util/json.h"

#include <utlist.h>

struct member {
    struct leader *leader;
    struct link *link;
    int id; /* -1 until it has a seat */
    bool is_self;
    json_t *record; /* from its hello */
    struct member *prev, *next;
};

struct seat {
    struct member *member;
    json_t *backlog; /* for one that has yet to come over from an earlier leader */
};

struct members {
    struct member *all;
    struct seat *seats;
    int seat_count, readmitted;
    int awaited; /* tasks of the launch that opens the run */
    struct port *port;
    struct timer launch_limit, predecessor_limit, return_limit;
};

void members_send(void *leader, int agent, json_t *head, const void *body, size_t size)
{
    (void)body, (void)size;
    const struct seat *seat = &((struct leader *)leader)->members->seats[agent];
    if (seat->member)
        link_send(seat->member->link, head);
    else
        json_array_append_new(seat->backlog, head);
}

static struct seat *add_seat(struct members *members)
{
    members->seats = xgrow(members->seats, (size_t)members->seat_count, sizeof *members->seats);
    members->seats[members->seat_count] = (struct seat){0};
    return &members->seats[members->seat_count++];
}

static void send_word(const struct member *member, const char *type)
{
    link_send(member->link, json_pack("{ss}", "type", type));
}

static void remove_member(struct members *members, struct member *member)
{
    if (member->id >= 0)
        members->seats[member->id].member = NULL;
    DL_DELETE(members->all, member);
    link_close(member->link);
}

static void report_loss(struct leader *leader, int agent, const char *reason)
{
    scribe_submit(leader->scribe,
                  json_pack("{ss si ss}", "type", "agent_lost", "agent", agent, "reason", reason));
}

static void abort_launch(void *context)
{
    struct leader *leader = context;
    scribe_submit(leader->scribe, json_pack("{ss ss ss sb}", "type", "stop", "reason",
                                            "a task is missing", "cause", "failure", "now", true));
}

static void on_loss(struct member *member)
{
    struct leader *leader = member->leader;
    if (member->record && leader->members->awaited)
        abort_launch(leader);
    remove_member(leader->members, member);
    if (member->id >= 0 && !leader->ended) {
        if (succession_must_yield(scenario.timeout_s, scribe_unconfirmed_s(leader->scribe)))
            leader_step_down(leader);
        else
            report_loss(leader, member->id, "its link is lost");
    }
    agent_on_progress(leader->agent);
}

static bool is_out_of_touch(const struct members *members)
{
    int in_touch = members->readmitted;
    for (const struct member *member = members->all; member; member = member->next)
        in_touch +=
            member->id >= 0 && link_silent_ticks(member->link) < SUCCESSION_TICKS_TO_SUSPECT;
    return in_touch < members->seat_count;
}

void members_on_tick(struct leader *leader)
{
    if (!leader->ended &&
        succession_must_yield(scenario.timeout_s, scribe_unconfirmed_s(leader->scribe)) &&
        is_out_of_touch(leader->members))
        leader_step_down(leader);
}

static void on_rejoin(struct member *member, json_t *message)
{
    struct leader *leader = member->leader;
    struct members *members = leader->members;
    int id = json_int_at(message, "agent");
    bool known =
        json_int_at(message, "opened") == leader->history.state->opened && id < members->seat_count;
    struct seat *seat = known ? &members->seats[id] : NULL;
    if (seat && seat->member) {
        remove_member(members, seat->member);
        report_loss(leader, id, "its connection broke");
    }
    if (!seat || !seat->backlog) {
        send_word(member, "outcast");
        return;
    }
    member->id = id;
    seat->member = member;
    link_send(member->link, PING);
    JSON_EACH(command, seat->backlog)
        link_send(member->link, json_incref(command));
    seat->backlog = NULL;
    scribe_submit(leader->scribe, json_incref(message));
}

/* Admits those that wait, from `first` on, up to `end`. */
static void admit(struct leader *leader, struct member *first, const struct member *end)
{
    const struct run_state *state = leader->history.state;
    json_t *records = json_array();
    for (struct member *member = first; member != end; member = member->next) {
        if (!member->record)
            continue;
        member->id = leader->members->seat_count;
        add_seat(leader->members)->member = member;
        json_t *welcome =
            json_pack("{ss si si si si}", "type", "welcome", "to", member->id, "agent", member->id,
                      "opened", state->opened, "epoch", state->epoch);
        if (state->sizes)
            scribe_defer(leader->scribe, welcome);
        else
            link_send(member->link, welcome);
        json_array_append(records, member->record);
    }
    scribe_submit(leader->scribe, json_pack("{ss so}", "type", "agents", "agents", records));
}

static void on_hello(struct member *member, const json_t *hello)
{
    struct leader *leader = member->leader;
    struct members *members = leader->members;
    const struct run_state *state = leader->history.state;
    int was = json_int_at(hello, "was");
    const json_t *earlier = json_array_get(state->agents, (size_t)was);
    bool is_guest = json_true_at(hello, "record.guest");
    bool expected =
        was >= 0   ? json_int_at(hello, "opened") == state->opened && json_true_at(earlier, "lost")
        : is_guest ? state->sizes != NULL
                   : members->awaited > 0;
    if (!expected) {
        send_word(member, "end");
        return;
    }
    member->record = retain(json_incref(json_at(hello, "record")));
    members->readmitted += was >= 0;
    if (was >= 0 || (is_guest && !state->stop_cause)) {
        admit(leader, member, member->next);
    } else if (!is_guest && !state->stop_cause && --members->awaited == 0) {
        timer_stop(&members->launch_limit);
        admit(leader, members->all, NULL);
    }
}

static void on_message(void *context, json_t *message)
{
    struct member *member = context;
    if (!message)
        on_loss(member);
    else if (member->leader->ended || message == PING)
        return;
    else if (member->id >= 0)
        leader_on_message(member->leader, member->id, message);
    else if (!member->record && json_text_is(message, "type", "hello"))
        on_hello(member, message);
    else if (!member->record && json_text_is(message, "type", "rejoin"))
        on_rejoin(member, message);
}

static struct member *add_member(struct leader *leader, struct link *link)
{
    struct member *member = allocate(sizeof *member, NULL);
    *member = (struct member){.leader = leader, .link = link, .id = -1};
    DL_APPEND(leader->members->all, member);
    link_deliver_to(link, on_message, member);
    return member;
}

static void on_link(void *context, struct link *link)
{
    struct leader *leader = context;
    const struct member *member = add_member(leader, link);
    link_keep_alive(link);
    if (leader->ended)
        send_word(member, "end");
}

static void give_up_on(struct leader *leader, int agent, const char *reason)
{
    struct seat *seat = &leader->members->seats[agent];
    if (!seat->backlog || leader->ended)
        return;
    seat->backlog = NULL;
    report_loss(leader, agent, reason);
}

static void on_predecessor_limit(void *context)
{
    struct leader *leader = context;
    give_up_on(leader, leader->predecessor, "it led the run");
}

static void on_return_limit(void *context)
{
    struct leader *leader = context;
    for (int agent = 0; agent < leader->members->seat_count; agent++)
        give_up_on(leader, agent, "it did not reach the new leader");
}

static void clear(void *members)
{
    free(((struct members *)members)->seats);
}

void members_open(struct leader *leader)
{
    const struct host *host = &leader->agent->host;
    struct members *members = allocate(sizeof *members, clear);
    *members = (struct members){.port = leader->port,
                                .launch_limit = timer_for(host, abort_launch, leader),
                                .predecessor_limit = timer_for(host, on_predecessor_limit, leader),
                                .return_limit = timer_for(host, on_return_limit, leader)};
    leader->members = members;
    leader->port->accept = on_link;
    leader->port->context = leader;
    JSON_EACH(agent, leader->history.state->agents)
        add_seat(members)->backlog = json_true_at(agent, "lost") ? NULL : retain(json_array());
}

void members_await_launch(struct leader *leader)
{
    leader->members->awaited = scenario.nodes;
    timer_after(&leader->members->launch_limit, scenario.experiment->timeouts.rendezvous_s);
}

void members_await_return(struct leader *leader)
{
    struct members *members = leader->members;
    if (leader->predecessor < members->seat_count && leader->predecessor != leader->agent->id)
        timer_after(&members->predecessor_limit, leader->predecessor_wait_s);
    timer_after(&members->return_limit, succession_wait_for_agents_s(scenario.timeout_s));
}

void members_attach_self(struct leader *leader)
{
    struct link *ends[2];
    link_pair(&leader->agent->host, ends);
    add_member(leader, ends[0])->is_self = true;
    uplink_attach(leader->agent->uplink, ends[1], leader->history.state->epoch);
}

void members_dismiss(struct members *members)
{
    members->awaited = 0;
    timer_stop(&members->launch_limit);
    for (const struct member *member = members->all; member; member = member->next)
        send_word(member, "end");
}

void members_drop_all(struct members *members)
{
    while (members->all)
        remove_member(members, members->all);
    members->port->closed = true;
}

bool members_have_left(const struct members *members)
{
    for (const struct member *member = members->all; member; member = member->next)
        if (!member->is_self)
            return false;
    return true;
}
