/* The leader's links to the agents: admitting the launch's tasks, and noticing their loss. */
#include "agent/leader.h"
#include "cluster/address.h"
#include "cluster/advice.h"
#include "config/command.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <sys/resource.h>
#include <utlist.h>

/* When to say who we are waiting for. */
static const double IMPATIENCE_S = 10;
enum { SPARE_DESCRIPTORS = 512 };

struct member {
    struct leader *leader;
    struct link *link;
    int id; /* -1 before its hello */
    bool is_self;
    json_t *record;
    struct member *prev, *next;
};

struct members {
    struct listener *listener;
    struct member *all;
    struct member **by_id;
    int expected, present;
    bool assembled;
    int setups; /* still running */
    json_t *arrivals;
    bool met_by_mpi;
    int status;        /* once dismissed */
    char *own_address; /* by which other nodes reached us */
    struct watch *impatience, *deadline;
};

void members_send(void *leader, int agent, json_t *head, const void *body, size_t size)
{
    const struct member *member = ((struct leader *)leader)->members->by_id[agent];
    if (member)
        link_send(member->link, head, body, size);
    else
        json_decref(head);
}

static void remove_member(struct members *members, struct member *member)
{
    if (member->id >= 0) {
        members->by_id[member->id] = NULL;
        members->present--;
    }
    DL_DELETE(members->all, member);
    link_destroy(member->link);
    json_decref(member->record);
    free(member);
}

static void stop_waiting(struct leader *leader)
{
    struct members *members = leader->members;
    watch_stop(members->impatience);
    watch_stop(members->deadline);
    rendezvous_end(leader->agent->rendezvous);
}

static void welcome(const struct leader *leader, const struct member *member, bool hosts_mpi,
                    bool runs_setup)
{
    const char *own_address = leader->members->own_address;
    AUTO_FREE char *seen_as = link_address(member->link, true);
    const char *address = address_is_loopback(seen_as) && own_address ? own_address : seen_as;
    json_object_set_new(member->record, "address", json_string(address));
    link_send(member->link,
              json_pack("{ss sb si si ss ss ss sb sO}", "type", "welcome", "runs_setup", runs_setup,
                        "agent", member->id, "epoch", leader->run.state->epoch, "dir",
                        leader->run.dir, "run_id", leader->agent->name, "address", address,
                        "hosts_mpi", hosts_mpi, "config", leader->experiment->config),
              NULL, 0);
}

static void announce(const struct leader *leader, const struct geometry *geometry)
{
    const struct agent *agent = leader->agent;
    AUTO_FREE char *text = advice_describe(geometry);
    if (geometry->tasks > 1)
        xappend(&text, ", met through %s", leader->members->met_by_mpi ? "MPI" : "the file system");
    if (agent->options->test) {
        say("testing with one slot");
        return;
    }
    say("%s; run directory %s", text, leader->run.dir);
    advice_give(geometry, &agent->options->launch, agent->record, leader->experiment,
                agent->options->command);
}

static void assemble(struct leader *leader)
{
    static const char *const spent_keys[] = {"cpus", "gpus", "devices", "launch", "arguments"};
    struct members *members = leader->members;
    members->assembled = true;
    stop_waiting(leader);
    json_auto_t *records = json_array();
    for (int id = 0; id < members->expected; id++)
        json_array_append(records, members->by_id[id]->record);
    struct geometry geometry;
    struct error err;
    if (geometry_divide(records, leader->experiment, &geometry, &err) < 0) {
        leader_abort(leader, STATUS_USAGE, err.text);
        return;
    }
    if (geometry.slots < command_least_slots(leader->experiment)) {
        leader_abort(leader, STATUS_USAGE,
                     "the roles need more slots than there are; ask for more, or set "
                     "resources.slots_per_node");
        return;
    }
    announce(leader, &geometry);

    int asked = leader->experiment->resources.slots_per_trial;
    bool needs_mpi = (asked ? asked : geometry.slots) > 1;
    int nodes_seen = 0;
    JSON_EACH(record, records) {
        bool first_on_node = json_int_at(record, "node") == nodes_seen;
        nodes_seen += first_on_node;
        bool runs_setup = first_on_node && json_at(leader->experiment->config, "setup");
        members->setups += runs_setup;
        welcome(leader, members->by_id[record_index], needs_mpi && first_on_node, runs_setup);
        for (size_t i = 0; i < COUNT_OF(spent_keys); i++)
            json_object_del(record, spent_keys[i]);
    }
    members->arrivals = json_pack("{ss sO}", "type", "agents", "agents", records);
    if (members->setups == 0)
        scribe_submit(leader->scribe, json_incref(members->arrivals));
}

static void on_ready(struct member *member, const json_t *message)
{
    struct leader *leader = member->leader;
    if (json_at(message, "fault")) {
        AUTO_FREE char *reason =
            xformat("setup failed on %s: %s", json_text_at(member->record, "host"),
                    json_text_at(message, "fault"));
        leader_abort(leader, STATUS_FAILED, reason);
    } else if (--leader->members->setups == 0) {
        scribe_submit(leader->scribe, json_incref(leader->members->arrivals));
    }
}

/* Returns the key in which a task differs from ours, as the user would call it. */
static const char *mismatch(const json_t *record, const json_t *own)
{
    if (!json_text_is(record, "version", json_text_at(own, "version")))
        return "version of dettrain";
    return json_text_is(record, "arguments", json_text_at(own, "arguments")) ? NULL
                                                                             : "command line";
}

static void on_hello(struct member *member, const json_t *hello)
{
    struct leader *leader = member->leader;
    struct members *members = leader->members;
    json_t *record = json_at(hello, "record");
    int task = json_int_at(record, "task");
    if (!json_text_is(record, "launch", json_text_at(leader->agent->record, "launch")) ||
        members->assembled || task < 0 || task >= members->expected || members->by_id[task]) {
        remove_member(members, member);
        return;
    }
    member->id = task;
    member->record = json_incref(record);
    members->by_id[task] = member;
    members->met_by_mpi |= json_text_is(hello, "met_by", "MPI");
    AUTO_FREE char *reached_at = link_address(member->link, false);
    if (!members->own_address && !address_is_loopback(reached_at))
        members->own_address = xstrdup(reached_at);

    const char *difference = mismatch(record, leader->agent->record);
    if (difference) {
        AUTO_FREE char *reason = xformat("task %d on %s has another %s than task 0; all tasks of a "
                                         "launch form one run",
                                         task, json_text_at(record, "host"), difference);
        leader_abort(leader, STATUS_USAGE, reason);
    }
    if (++members->present == members->expected && leader->run.state->phase == PHASE_RUNNING)
        assemble(leader);
}

static void on_loss(struct member *member)
{
    struct leader *leader = member->leader;
    if (member->id >= 0 && !leader->ended && leader->members->assembled &&
        !leader->members->setups) {
        scribe_submit(leader->scribe, json_pack("{ss si ss}", "type", "agent_lost", "agent",
                                                member->id, "reason", link_fault(member->link)));
    } else if (member->id >= 0 && !leader->ended) {
        AUTO_FREE char *reason =
            xformat("lost task %d on %s before the start: %s", member->id,
                    json_text_at(member->record, "host"), link_fault(member->link));
        leader_abort(leader, STATUS_FAILED, reason);
    }
    remove_member(leader->members, member);
    agent_on_progress(leader->agent);
}

static void on_frame(void *context, const struct frame *frame)
{
    struct member *member = context;
    if (!frame)
        on_loss(member);
    else if (member->id < 0)
        on_hello(member, frame->head);
    else if (json_text_is(frame->head, "type", "ready"))
        on_ready(member, frame->head);
    else
        leader_on_message(member->leader, member->id, frame);
}

static struct member *add_member(struct leader *leader, struct link *link)
{
    struct member *member = xmalloc(sizeof *member);
    *member = (struct member){.leader = leader, .link = link, .id = -1};
    DL_APPEND(leader->members->all, member);
    link_deliver_to(link, on_frame, member);
    return member;
}

static void on_link(void *context, struct link *link, const char *fault)
{
    (void)fault;
    struct leader *leader = context;
    add_member(leader, link);
    link_keep_alive(link, leader->experiment->timeouts.node_s);
    if (leader->ended)
        link_send(link, json_pack("{ss si}", "type", "end", "status", leader->members->status),
                  NULL, 0);
}

static char *explain_absence(const struct leader *leader)
{
    const struct members *members = leader->members;
    AUTO_FREE bool *present = xcalloc((size_t)members->expected, sizeof *present);
    for (int id = 0; id < members->expected; id++)
        present[id] = members->by_id[id];
    return meeting_explain_absence(&leader->agent->meeting, present);
}

static void on_impatience(void *leader)
{
    AUTO_FREE char *absence = explain_absence(leader);
    say("still waiting: so far, %s", absence);
}

static void on_deadline(void *context)
{
    struct leader *leader = context;
    AUTO_FREE char *absence = explain_absence(leader);
    AUTO_FREE char *reason = xformat("timed out after %g s (timeouts.rendezvous): %s",
                                     leader->experiment->timeouts.rendezvous_s, absence);
    leader_abort(leader, STATUS_FAILED, reason);
}

static void allow_descriptors(int links)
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
    int tasks = leader->agent->options->launch.tasks;
    allow_descriptors(tasks);
    struct members *members = xmalloc(sizeof *members);
    *members = (struct members){.listener = listener_create(socket, key, on_link, leader),
                                .by_id = xcalloc((size_t)tasks, sizeof(struct member *)),
                                .expected = tasks,
                                .impatience = watch_timer(on_impatience, leader),
                                .deadline = watch_timer(on_deadline, leader)};
    leader->members = members;
    watch_after(members->impatience, IMPATIENCE_S);
    watch_after(members->deadline, leader->experiment->timeouts.rendezvous_s);

    struct link *ends[2];
    link_pair(ends);
    add_member(leader, ends[0])->is_self = true;
    agent_attach(leader->agent, ends[1]);
}

void members_dismiss(struct leader *leader, int status)
{
    struct members *members = leader->members;
    members->status = status;
    stop_waiting(leader);
    for (const struct member *member = members->all; member; member = member->next)
        link_send(member->link, json_pack("{ss si}", "type", "end", "status", status), NULL, 0);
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
    while (members->all)
        remove_member(members, members->all);
    listener_destroy(members->listener);
    watch_destroy(members->impatience);
    watch_destroy(members->deadline);
    free(members->own_address);
    json_decref(members->arrivals);
    free(members->by_id);
    free(members);
}
