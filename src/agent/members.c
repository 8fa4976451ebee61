/* The leader's links to the agents: routing, loss, and the agents of an earlier leader. */
#include "agent/members.h"

#include "cluster/address.h"
#include "control/succession.h"
#include "util/alloc.h"
#include "util/json.h"

#include <sys/resource.h>
#include <utlist.h>

enum { SPARE_DESCRIPTORS = 512 };

void members_send(void *leader, int agent, json_t *head, const void *body, size_t size)
{
    const struct seat *seat = &((struct leader *)leader)->members->seats[agent];
    if (seat->member)
        link_send(seat->member->link, head, body, size);
    else
        json_array_append_new(seat->backlog, head); /* which drops it for one that is lost */
}

static struct seat *add_seat(struct members *members)
{
    members->seats = xgrow(members->seats, (size_t)members->seat_count, sizeof *members->seats);
    members->seats[members->seat_count] = (struct seat){0};
    return &members->seats[members->seat_count++];
}

void members_seat(struct member *member)
{
    member->id = member->leader->members->seat_count;
    add_seat(member->leader->members)->member = member;
}

void members_turn_away(struct member *member, int status, const char *text)
{
    link_send(member->link,
              json_pack("{ss si so*}", "type", "end", "status", status, "text",
                        text ? json_from_message(text) : NULL),
              NULL, 0);
}

static void remove_member(struct members *members, struct member *member)
{
    if (member->id >= 0)
        members->seats[member->id].member = NULL;
    DL_DELETE(members->all, member);
    link_destroy(member->link);
    json_decref(member->record);
    free(member);
}

static void report_loss(struct leader *leader, int agent, const char *reason, bool silent)
{
    const json_t *record = json_array_get(leader->run.state->agents, (size_t)agent);
    job_note_loss(leader->job, json_text_at(record, "slurm_node"), silent);
    scribe_submit(leader->scribe,
                  json_pack("{ss si ss}", "type", "agent_lost", "agent", agent, "reason", reason));
}

static void on_loss(struct member *member)
{
    struct leader *leader = member->leader;
    int id = member->id;
    const char *fault = link_fault(member->link);
    parties_on_loss(member);
    remove_member(leader->members, member);
    if (id >= 0 && !leader->ended) {
        if (succession_must_yield(leader->experiment->timeouts.node_s,
                                  scribe_unconfirmed_s(leader->scribe)))
            leader_step_down(leader, "it has lost an agent, and cannot reach the run directory to "
                                     "see whether that one leads now");
        else
            report_loss(leader, id, fault, fault == LINK_SILENT);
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
        succession_must_yield(leader->experiment->timeouts.node_s,
                              scribe_unconfirmed_s(leader->scribe)) &&
        is_out_of_touch(leader->members))
        leader_step_down(leader, "it is out of touch with an agent, and cannot reach the run "
                                 "directory to see whether that one leads now");
}

static void on_rejoin(struct member *member, json_t *message)
{
    struct leader *leader = member->leader;
    struct members *members = leader->members;
    int id = json_int_at(message, "agent");
    bool known = json_int_at(message, "opened") == leader->run.state->opened && id >= 0 &&
                 id < members->seat_count;
    struct seat *seat = known ? &members->seats[id] : NULL;
    /* It saw its link break before we did, so messages may be missing either way. */
    if (seat && seat->member) {
        parties_on_loss(seat->member);
        remove_member(members, seat->member);
        report_loss(leader, id, "its connection broke", false);
    }
    if (!seat || !seat->backlog) {
        link_send(member->link, json_pack("{ss}", "type", "outcast"), NULL, 0);
        return;
    }
    member->id = id;
    seat->member = member;
    link_send(member->link, json_pack("{ss}", "type", "ping"), NULL, 0);
    JSON_EACH(command, seat->backlog)
        link_send(member->link, json_incref(command), NULL, 0);
    json_decref(seat->backlog);
    seat->backlog = NULL;
    scribe_submit(leader->scribe, json_incref(message));
}

static void on_frame(void *context, const struct frame *frame)
{
    struct member *member = context;
    if (!frame)
        on_loss(member);
    else if (member->leader->ended || json_text_is(frame->head, "type", "ping"))
        return;
    else if (member->id >= 0 && json_text_is(frame->head, "type", "ready"))
        parties_on_ready(member, frame->head);
    else if (member->id >= 0 || (member->party && json_text_is(frame->head, "type", "stop") &&
                                 !json_true_at(member->record, "guest")))
        leader_on_message(member->leader, member->id, frame);
    else if (!member->record && json_text_is(frame->head, "type", "hello"))
        parties_on_hello(member, frame->head);
    else if (!member->record && json_text_is(frame->head, "type", "rejoin"))
        on_rejoin(member, frame->head);
}

static struct member *add_member(struct leader *leader, struct link *link)
{
    struct member *member = xmalloc(sizeof *member);
    *member = (struct member){.leader = leader, .link = link, .id = -1};
    DL_APPEND(leader->members->all, member);
    link_deliver_to(link, on_frame, member);
    return member;
}

/* Agents on our node know only loopback until another node has reached us. */
static void learn_own_address(struct members *members, const struct link *link)
{
    AUTO_FREE char *reached_at = link_address(link, false);
    if (members->own_address || address_is_loopback(reached_at))
        return;
    members->own_address = xstrdup(reached_at);
    for (const struct member *member = members->all; member; member = member->next) {
        AUTO_FREE char *seen_as = link_address(member->link, true);
        if (member->id >= 0 && address_is_loopback(seen_as))
            link_send(member->link, json_pack("{ss ss}", "type", "address", "address", reached_at),
                      NULL, 0);
    }
}

static void on_link(void *context, struct link *link, const char *fault)
{
    (void)fault;
    struct leader *leader = context;
    learn_own_address(leader->members, link);
    struct member *member = add_member(leader, link);
    link_keep_alive(link, leader->experiment->timeouts.node_s);
    if (leader->ended)
        members_turn_away(member, leader->members->status, NULL);
}

static void give_up_on(struct leader *leader, int agent, const char *reason, bool silent)
{
    struct seat *seat = &leader->members->seats[agent];
    if (!seat->backlog || leader->ended)
        return;
    json_decref(seat->backlog);
    seat->backlog = NULL;
    report_loss(leader, agent, reason, silent);
}

static void on_predecessor_limit(void *context)
{
    struct leader *leader = context;
    bool silent = leader->members->predecessor_is_silent;
    give_up_on(leader, leader->members->predecessor,
               silent ? "it led the run, and fell silent" : "it led the run, and is gone", silent);
}

static void on_return_limit(void *context)
{
    struct leader *leader = context;
    for (int agent = 0; agent < leader->members->seat_count; agent++)
        give_up_on(leader, agent, "it did not reach the new leader in time", true);
}

static void allow_descriptors(size_t links)
{
    struct rlimit limit;
    rlim_t wanted = (rlim_t)links + SPARE_DESCRIPTORS;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted) {
        limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

void members_open(struct leader *leader, int socket, const unsigned char key[LINK_KEY_BYTES])
{
    const json_t *agents = leader->run.state->agents;
    allow_descriptors((size_t)leader->agent->options->launch.tasks + json_array_size(agents));
    struct members *members = xmalloc(sizeof *members);
    *members = (struct members){.listener = listener_create(socket, key, on_link, leader),
                                .predecessor_limit = watch_timer(on_predecessor_limit, leader),
                                .return_limit = watch_timer(on_return_limit, leader)};
    leader->members = members;
    JSON_EACH(agent, agents) {
        bool lost = json_true_at(agent, "lost");
        add_seat(members)->backlog = lost ? NULL : json_array();
        if (lost)
            job_note_loss(leader->job, json_text_at(agent, "slurm_node"), false);
    }
}

void members_await_return(struct leader *leader, int predecessor, double predecessor_wait_s)
{
    struct members *members = leader->members;
    members->predecessor = predecessor;
    members->predecessor_is_silent = predecessor_wait_s > 0;
    if (predecessor < members->seat_count && predecessor != leader->agent->id)
        watch_after(members->predecessor_limit, predecessor_wait_s);
    watch_after(members->return_limit,
                succession_wait_for_agents_s(leader->experiment->timeouts.node_s));
}

void members_attach_self(struct leader *leader)
{
    struct link *ends[2];
    link_pair(ends);
    add_member(leader, ends[0])->is_self = true;
    uplink_attach(leader->agent->uplink, ends[1], leader->run.state->epoch);
}

void members_dismiss(struct leader *leader, int status)
{
    struct members *members = leader->members;
    members->status = status;
    parties_clear(members);
    rendezvous_end(leader->agent->rendezvous);
    for (struct member *member = members->all; member; member = member->next)
        members_turn_away(member, status, NULL);
}

void members_drop_all(struct members *members)
{
    parties_clear(members);
    while (members->all)
        remove_member(members, members->all);
    listener_destroy(members->listener);
    members->listener = NULL;
}

bool members_have_left(const struct members *members)
{
    for (const struct member *member = members->all; member; member = member->next)
        if (!member->is_self)
            return false;
    return true;
}

void members_destroy(struct members *members)
{
    members_drop_all(members);
    for (int i = 0; i < members->seat_count; i++)
        json_decref(members->seats[i].backlog);
    watch_destroy(members->predecessor_limit);
    watch_destroy(members->return_limit);
    free(members->own_address);
    free(members->seats);
    free(members);
}
