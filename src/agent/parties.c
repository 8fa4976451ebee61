/* Admitting agents. The tasks of one launch come as a party, because they divide their nodes among
 * them: first the launch that opened the run, then any that join it. */
#include "agent/members.h"
#include "cluster/address.h"
#include "cluster/advice.h"
#include "config/command.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <utlist.h>

/* When to say who we are waiting for; and how long guests wait for the rest of their launch. */
static const double IMPATIENCE_S = 10, GUEST_LAST_CALL_S = 10;

struct party {
    struct leader *leader;
    char *launch;
    bool is_first, assembled, met_by_mpi;
    struct member **by_task;
    int expected, least, present;
    int setups; /* still running */
    double last_call_s;
    struct watch *last_call, *impatience, *deadline;
    struct party *prev, *next;
};

static void disband(struct members *members, struct party *party)
{
    for (int task = 0; task < party->expected; task++)
        if (party->by_task[task])
            party->by_task[task]->party = NULL;
    DL_DELETE(members->parties, party);
    watch_destroy(party->last_call);
    watch_destroy(party->impatience);
    watch_destroy(party->deadline);
    free(party->by_task);
    free(party->launch);
    free(party);
}

void parties_clear(struct members *members)
{
    while (members->parties)
        disband(members, members->parties);
}

static void refuse(struct party *party, int status, const char *reason)
{
    if (party->is_first) {
        leader_abort(party->leader, status, reason);
        return;
    }
    for (int task = 0, told = 0; task < party->expected; task++)
        if (party->by_task[task])
            members_turn_away(party->by_task[task], status, told++ ? NULL : reason);
    disband(party->leader->members, party);
}

/* Returns the record for the journal. */
static json_t *welcome(struct member *member, bool first_on_node)
{
    static const char *const spent_keys[] = {"cpus",   "gpus",      "devices", "locality",
                                             "launch", "arguments", "lost"};
    const struct leader *leader = member->leader;
    const struct run_state *state = leader->run.state;
    const char *own_address = leader->members->own_address;
    AUTO_FREE char *seen_as = link_address(member->link, true);
    const char *address = address_is_loopback(seen_as) && own_address ? own_address : seen_as;
    const struct party *party = member->party;
    bool has_peers =
        party && (party->present > 1 || json_array_size(json_at(member->record, "slots")) > 1);
    members_seat(member);
    json_t *message =
        json_pack("{ss si si si si ss ss ss sb sb sO}", "type", "welcome", "agent", member->id,
                  "agents", party ? party->expected : 1, "opened", state->opened, "epoch",
                  state->epoch, "dir", leader->run.dir, "run_id",
                  leader->agent->welcome ? json_text_at(leader->agent->welcome, "run_id")
                                         : leader->agent->name,
                  "address", address, "hosts_mpi",
                  first_on_node && has_peers && leader->experiment->resources.slots_per_trial != 1,
                  "runs_setup", member->sets_up, "config", leader->experiment->config);
    json_object_set_new(message, "to", json_integer(member->id));
    /* Until its number is in the journal, a new leader could give it to another. Without the first
     * agents, that one would only stop the run. */
    if (state->sizes)
        scribe_defer(leader->scribe, message);
    else
        link_send(member->link, message, NULL, 0);
    json_t *record = json_copy(member->record);
    json_object_set_new(record, "address", json_string(address));
    for (size_t i = 0; i < COUNT_OF(spent_keys); i++)
        json_object_del(record, spent_keys[i]);
    return record;
}

static void announce(const struct party *party, const struct geometry *geometry)
{
    const struct leader *leader = party->leader;
    const struct agent *agent = leader->agent;
    AUTO_FREE char *text = advice_describe(geometry);
    if (!party->is_first) {
        say("joined by %s", text);
    } else if (agent->options->test) {
        say("testing with one slot");
    } else {
        if (geometry->tasks > 1)
            xappend(&text, ", met through %s", party->met_by_mpi ? "MPI" : "the file system");
        say("%s; run directory %s", text, leader->run.dir);
        advice_give(geometry, &agent->options->launch, agent->record, leader->experiment,
                    agent->options->command);
    }
}

static int divide(const struct party *party, json_t *records, struct geometry *geometry,
                  struct error *err)
{
    struct experiment asked = *party->leader->experiment;
    if (!party->is_first || asked.resources.min_slots)
        asked.resources.slots_per_trial = 0;
    if (geometry_divide(records, &asked, geometry, err) < 0)
        return -1;
    if (party->is_first && geometry->slots < asked.resources.min_slots)
        return error_set(err, "resources.min_slots is %d, but the allocation has only %d",
                         asked.resources.min_slots, geometry->slots);
    if (party->is_first && geometry->slots < command_least_slots(&asked))
        return error_set(err, "the roles need more slots than there are; ask for more, or set "
                              "resources.slots_per_node");
    const json_t *first = json_array_get(party->leader->run.state->agents, 0);
    if (first && !json_at(json_array_get(json_at(first, "slots"), 0), "gpu") != !geometry->gpus)
        return error_set(err, "the run trains on %s, so these slots cannot join it",
                         geometry->gpus ? "CPUs" : "GPUs");
    return 0;
}

static int next_node(const struct run_state *state)
{
    int nodes = 0;
    JSON_EACH(agent, state->agents)
        if (json_int_at(agent, "node") >= nodes)
            nodes = json_int_at(agent, "node") + 1;
    return nodes;
}

static void admit(struct party *party)
{
    struct leader *leader = party->leader;
    bool has_setup = json_at(leader->experiment->config, "setup");
    int first_node = next_node(leader->run.state);
    int nodes_seen = 0;
    json_t *records = json_array();
    for (int task = 0; task < party->expected; task++) {
        struct member *member = party->by_task[task];
        if (!member)
            continue;
        int node = json_int_at(member->record, "node");
        bool first_on_node = node == nodes_seen;
        nodes_seen += first_on_node;
        member->sets_up = first_on_node && has_setup;
        party->setups += member->sets_up;
        json_object_update_new(member->record,
                               json_pack("{si so*}", "node", first_node + node, "setting_up",
                                         has_setup ? json_true() : NULL));
        json_array_append_new(records, welcome(member, first_on_node));
    }
    json_t *event = json_pack("{ss so}", "type", "agents", "agents", records);
    if (party->is_first && party->least < party->expected)
        json_object_set_new(event, "least",
                            json_integer(party->least * (json_int_t)json_array_size(json_at(
                                                            json_array_get(records, 0), "slots"))));
    scribe_submit(leader->scribe, event);
    if (!party->setups)
        disband(leader->members, party);
}

static void assemble(void *context)
{
    struct party *party = context;
    struct leader *leader = party->leader;
    if (party->present < party->least || leader->run.state->stop_cause)
        return;
    party->assembled = true;
    watch_stop(party->last_call);
    watch_stop(party->impatience);
    watch_stop(party->deadline);
    /* An elastic launch's late tasks still need its record. */
    if (party->is_first && party->least == party->expected)
        rendezvous_end(leader->agent->rendezvous);
    json_auto_t *records = json_array();
    for (int task = 0; task < party->expected; task++)
        if (party->by_task[task])
            json_array_append(records, party->by_task[task]->record);
    struct geometry geometry;
    struct error err;
    if (divide(party, records, &geometry, &err) < 0) {
        refuse(party, STATUS_USAGE, err.text);
        return;
    }
    announce(party, &geometry);
    admit(party);
}

static char *explain_absence(const struct party *party)
{
    AUTO_FREE bool *present = xcalloc((size_t)party->expected, sizeof *present);
    for (int task = 0; task < party->expected; task++)
        present[task] = party->by_task[task];
    return meeting_explain_absence(&party->leader->agent->meeting, present);
}

static void on_impatience(void *party)
{
    AUTO_FREE char *absence = explain_absence(party);
    say("still waiting: so far, %s", absence);
}

static void on_deadline(void *context)
{
    struct party *party = context;
    if (party->present >= party->least) {
        assemble(party);
        return;
    }
    AUTO_FREE char *absence = explain_absence(party);
    AUTO_FREE char *reason = xformat("timed out after %g s (timeouts.rendezvous): %s",
                                     party->leader->experiment->timeouts.rendezvous_s, absence);
    refuse(party, STATUS_FAILED, reason);
}

static struct party *add_party(struct leader *leader, const char *launch, int expected)
{
    struct party *party = xmalloc(sizeof *party);
    *party = (struct party){.leader = leader,
                            .launch = xstrdup(launch),
                            .by_task = xcalloc((size_t)expected, sizeof(struct member *)),
                            .expected = expected,
                            .least = 1,
                            .last_call_s = GUEST_LAST_CALL_S,
                            .last_call = watch_timer(assemble, party),
                            .impatience = watch_timer(on_impatience, party),
                            .deadline = watch_timer(on_deadline, party)};
    DL_APPEND(leader->members->parties, party);
    return party;
}

void parties_await_launch(struct leader *leader)
{
    const struct agent_options *options = leader->agent->options;
    struct party *party = add_party(leader, options->launch.id, options->launch.tasks);
    party->is_first = true;
    party->least = options->min_tasks ? options->min_tasks : party->expected;
    party->last_call_s = options->last_call_s;
    watch_after(party->impatience, IMPATIENCE_S);
    watch_after(party->deadline, leader->experiment->timeouts.rendezvous_s);
}

/* One that was counted as lost gets a new number, and the slots that it had. */
static void readmit(struct member *member, const json_t *hello)
{
    struct leader *leader = member->leader;
    json_t *earlier = json_array_get(leader->run.state->agents, (size_t)json_int_at(hello, "was"));
    if (json_int_at(hello, "opened") != leader->run.state->opened ||
        !json_true_at(earlier, "lost")) {
        members_turn_away(member, STATUS_STOPPED, "the run has gone on without this task");
        return;
    }
    leader->members->readmitted++;
    member->record = json_copy(earlier);
    json_object_del(member->record, "setting_up");
    job_note_return(leader->job, json_text_at(earlier, "slurm_node"));
    say("task %d on %s is back", json_int_at(earlier, "task"), json_text_at(earlier, "host"));
    scribe_submit(leader->scribe,
                  json_pack("{ss s[o]}", "type", "agents", "agents", welcome(member, false)));
}

/* Sets *place to the task's place in it. */
static struct party *party_for(struct leader *leader, const json_t *record, int *place)
{
    const char *launch = json_text_at(record, "launch");
    bool is_guest = json_true_at(record, "guest");
    *place = json_int_at(record, "task");
    for (struct party *party = leader->members->parties; party; party = party->next)
        if (!party->assembled && party->is_first != is_guest &&
            json_text_is(record, "launch", party->launch) && *place >= 0 &&
            *place < party->expected && !party->by_task[*place])
            return party;
    bool is_late =
        leader->agent->options->min_tasks && json_text_is(leader->agent->record, "launch", launch);
    if (!leader->run.state->sizes || !(is_guest || is_late) || *place < 0 ||
        *place >= json_int_at(record, "tasks"))
        return NULL;
    if (!is_guest)
        *place = 0;
    return add_party(leader, launch, is_guest ? json_int_at(record, "tasks") : 1);
}

void parties_on_hello(struct member *member, const json_t *hello)
{
    struct leader *leader = member->leader;
    json_t *record = json_at(hello, "record");
    if (json_at(hello, "was")) {
        readmit(member, hello);
        return;
    }
    int place;
    struct party *party = party_for(leader, record, &place);
    if (!party) {
        members_turn_away(member, STATUS_USAGE,
                          leader->run.state->sizes ? "the run does not expect this task"
                                                   : "the run is still waiting for its own tasks");
        return;
    }
    member->record = json_incref(record);
    member->party = party;
    party->by_task[place] = member;
    party->present++;
    party->met_by_mpi |= json_text_is(hello, "met_by", "MPI");

    const json_t *own = leader->agent->record;
    const char *difference =
        !json_text_is(record, "version", json_text_at(own, "version")) ? "version of dettrain"
        : party->is_first && !json_text_is(record, "arguments", json_text_at(own, "arguments"))
            ? "command line"
            : NULL;
    if (difference) {
        AUTO_FREE char *reason = xformat(
            "task %d on %s has another %s than the leader; all tasks of a launch form one run",
            json_int_at(record, "task"), json_text_at(record, "host"), difference);
        refuse(party, STATUS_USAGE, reason);
    } else if (party->present == party->expected) {
        assemble(party);
    } else if (party->present >= party->least) {
        watch_within(party->last_call, party->last_call_s);
    }
}

static void count_setup(struct party *party, struct member *member)
{
    party->setups -= member->sets_up;
    member->sets_up = false;
    if (party->setups > 0)
        return;
    json_t *agents = json_array();
    for (int task = 0; task < party->expected; task++)
        if (party->by_task[task])
            json_array_append_new(agents, json_integer(party->by_task[task]->id));
    scribe_submit(party->leader->scribe,
                  json_pack("{ss so}", "type", "agents_ready", "agents", agents));
    disband(party->leader->members, party);
}

void parties_on_ready(struct member *member, const json_t *message)
{
    if (!member->party)
        return;
    if (!json_at(message, "fault")) {
        count_setup(member->party, member);
        return;
    }
    AUTO_FREE char *reason = xformat("setup failed on %s: %s", json_text_at(member->record, "host"),
                                     json_text_at(message, "fault"));
    refuse(member->party, STATUS_FAILED, reason);
}

void parties_on_loss(struct member *member)
{
    struct party *party = member->party;
    if (!party)
        return;
    for (int task = 0; task < party->expected; task++)
        if (party->by_task[task] == member)
            party->by_task[task] = NULL;
    party->present--;
    member->party = NULL;
    if (party->assembled) {
        count_setup(party, member);
    } else if (party->is_first && party->least == party->expected) {
        AUTO_FREE char *reason =
            xformat("lost task %d on %s before the start: %s", json_int_at(member->record, "task"),
                    json_text_at(member->record, "host"), link_fault(member->link));
        refuse(party, STATUS_FAILED, reason);
    }
}
