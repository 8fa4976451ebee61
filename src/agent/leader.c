/* Opening the run, feeding the controller, and carrying out what it commands. */
#include "agent/leader.h"
#include "agent/source.h"
#include "config/storage.h"

#include "cluster/address.h"
#include "store/checkpoint.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <string.h>
#include <sys/random.h>

void leader_on_message(struct leader *leader, int agent, const struct frame *frame)
{
    if (leader->ended)
        return;
    if (json_text_is(frame->head, "type", "exchange")) {
        exchanges_add(leader->exchanges, agent, frame);
    } else if (json_text_is(frame->head, "type", "progress")) {
        progress_update(leader->progress, frame->head);
    } else {
        json_object_set_new(frame->head, "agent", json_integer(agent));
        scribe_submit(leader->scribe, json_incref(frame->head));
    }
}

void leader_abort(struct leader *leader, int status, const char *reason)
{
    if (leader->failure_status != STATUS_DONE)
        return;
    leader->failure_status = status;
    leader->failure = xstrdup(reason);
    scribe_submit(leader->scribe,
                  json_pack("{ss so sb sb}", "type", "stop", "reason", json_from_message(reason),
                            "failure", true, "now", true));
}

static void end(struct leader *leader, int status)
{
    leader->ended = true;
    members_dismiss(leader, status);
}

static void on_journal_failure(void *context, const char *reason)
{
    struct leader *leader = context;
    if (leader->ended)
        return;
    progress_end(leader->progress);
    say("%s\nThe run ends here; what it had committed is safe.", reason);
    end(leader, STATUS_FAILED);
}

static void on_end(struct leader *leader, const json_t *command)
{
    const struct run_state *state = leader->run.state;
    const char *dir = leader->run.dir;
    const char *reason = leader->failure ? leader->failure : state->reason;
    int status = leader->failure                   ? leader->failure_status
                 : state->phase == PHASE_COMPLETED ? STATUS_DONE
                 : state->phase == PHASE_STOPPED   ? STATUS_STOPPED
                                                   : STATUS_FAILED;
    progress_end(leader->progress);
    if (reason && status != STATUS_STOPPED)
        say("%s", reason);
    if (leader->agent->options->test)
        say("the test %s", status == STATUS_DONE ? "passed" : "did not pass");
    else if (status == STATUS_STOPPED)
        say("stopped: %s. To continue, run it again with -o %s", reason, dir);
    else
        say("%s: %s", status == STATUS_DONE ? "completed" : "failed", dir);
int behind = json_int_at(command, "not_uploaded");
if (behind) say("%d checkpoint%s not uploaded; run it again with -o %s to finish that", behind, behind == 1 ? " is" : "s are", dir);
end(leader, behind && status == STATUS_DONE ? STATUS_STOPPED : status);
}

/* Committing or removing a checkpoint, on the storage lane. Both are safe for a leader that has
 * been replaced: only the journal makes a checkpoint count, and a removal is in it already. */
struct chore {
    struct leader *leader;
    json_t *command;
    char *path;
    bool failed;
    struct error err;
};

static void do_chore(void *job)
{
    struct chore *chore = job;
    const json_t *contents = json_at(chore->command, "contents");
    chore->failed = contents ? checkpoint_commit(chore->path, contents, &chore->err)
                             : checkpoint_remove(chore->path, &chore->err);
}

static void chore_done(void *job)
{
    struct chore *chore = job;
    const json_t *command = chore->command;
    if (json_at(command, "contents"))
        scribe_submit(chore->leader->scribe,
                      json_pack("{ss sO sO so*}", "type", "committed", "trial",
                                json_at(command, "trial"), "save", json_at(command, "save"),
                                "error",
                                chore->failed ? json_from_message(chore->err.text) : NULL));
    else if (chore->failed)
        say("%s", chore->err.text);
    json_decref(chore->command);
    free(chore->path);
    free(chore);
}

static void start_chore(struct leader *leader, json_t *command)
{
    struct chore *chore = xmalloc(sizeof *chore);
    *chore = (struct chore){.leader = leader,
                            .command = json_incref(command),
                            .path = checkpoint_path(leader->run.dir, json_int_at(command, "trial"),
                                                    json_text_at(command, "name"))};
    lane_submit(leader->agent->storage, do_chore, chore_done, chore);
if (!json_at(command, "contents")) remote_remove(leader->remote, json_int_at(command, "trial"), json_text_at(command, "name"));
}

static void carry_out(void *context, json_t *command)
{
    struct leader *leader = context;
    if (json_at(command, "to"))
        members_send(leader, json_int_at(command, "to"), json_incref(command), NULL, 0);
    else if (json_text_is(command, "type", "say"))
        say("%s", json_text_at(command, "text"));
    else if (json_text_is(command, "type", "forget"))
        exchanges_forget(leader->exchanges, json_int_at(command, "trial"));
    else if (json_text_is(command, "type", "end"))
        on_end(leader, command);
else if (json_text_is(command, "type", "upload")) remote_upload(leader->remote, json_int_at(command, "trial"), json_text_at(command, "name"));
else
        start_chore(leader, command);
}

static json_t *pulse_progress(void *leader)
{
    return progress_summary(((struct leader *)leader)->progress);
}

static void on_scribe_idle(void *leader)
{
    agent_on_progress(((struct leader *)leader)->agent);
}

static void on_remote(void *context, json_t *event)
{
    struct leader *leader = context;
    if (event)
        scribe_submit(leader->scribe, event);
    agent_on_progress(leader->agent);
}

static void on_rendezvous_failure(void *leader, struct link *link, int status, const char *text)
{
    (void)link;
    leader_abort(leader, status, text);
}

static json_t *contact_of(const struct agent *agent, int port)
{
    static const char *const keys[] = {"host", "boot", "pid_space",   "pid",
                                       "born", "job",  "incarnation", "addresses"};
    json_t *contact =
        json_pack("{si sf}", "port", port, "lease_s", agent->options->experiment->timeouts.node_s);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set(contact, keys[i], json_at(agent->record, keys[i]));
    return contact;
}

static void lead(struct leader *leader, json_t *contact, int socket, const unsigned char *key)
{
    struct agent *agent = leader->agent;
    struct scribe_hooks hooks = {carry_out, on_journal_failure, pulse_progress, on_scribe_idle,
                                 leader};
    leader->scribe = scribe_create(&leader->run, leader->experiment, &hooks);
    leader->exchanges = exchanges_create(members_send, leader);
    leader->progress = progress_create(agent->console);
    agent->leader = leader;

    uint32_t seed = 0;
    if (getentropy(&seed, sizeof seed) < 0)
        seed = (uint32_t)getpid();
    AUTO_FREE char *source = source_path(leader->experiment, leader->run.dir);
AUTO_FREE char *id = xformat("%s-%s", basename(leader->run.dir), strchr(agent->name, '-') + 1);
scribe_submit(leader->scribe, json_pack("{ss ss ss* si sI}", "type", "open", "id", id, "source", source, "epoch",
                                            journal_epoch(leader->run.journal), "seed",
                                            (json_int_t)(seed & INT32_MAX)));
if (storage_is_remote(leader->experiment->config) ) leader->remote = remote_create(leader->experiment->config, leader->run.dir, leader->run.state->id, on_remote, leader);
    members_open(leader, socket, key);

    struct error err;
    json_object_set_new(contact, "dir", json_string(leader->run.dir));
    if (rendezvous_lead(agent->rendezvous, contact, on_rendezvous_failure, leader, &err) < 0)
        leader_abort(leader, STATUS_FAILED, err.text);
}

int leader_start(struct agent *agent, struct error *err)
{
    int port;
    int socket = address_bind_any(&port, err);
    if (socket < 0)
        return STATUS_FAILED;
    /* From the moment that the journal names this port, it must not refuse. */
    listen(socket, SOMAXCONN);
    json_auto_t *contact = contact_of(agent, port);
    struct opened_run run;
    unsigned char key[LINK_KEY_BYTES];
    int status = opening_open(agent->options, contact, &run, err);
    if (status == STATUS_DONE && rundir_read_key(run.dir, key, err) < 0)
        status = STATUS_FAILED;
    if (status != STATUS_DONE) {
        opening_close(&run);
        close(socket);
        return status;
    }
    struct leader *leader = xmalloc(sizeof *leader);
    *leader = (struct leader){.agent = agent, .experiment = agent->options->experiment, .run = run};
    lead(leader, contact, socket, key);
    return STATUS_DONE;
}

void leader_wind_up(struct leader *leader)
{
    if (leader && members_have_left(leader->members))
        remote_finish(leader->remote);
}

bool leader_is_done(const struct leader *leader)
{
return !leader || (scribe_is_idle(leader->scribe) && remote_is_idle(leader->remote) && members_have_left(leader->members));
}

void leader_destroy(struct leader *leader)
{
    if (!leader)
        return;
    members_destroy(leader->members);
remote_destroy(leader->remote);
    scribe_destroy(leader->scribe);
    exchanges_destroy(leader->exchanges);
    progress_destroy(leader->progress);
    opening_close(&leader->run);
    free(leader->failure);
    free(leader);
}
