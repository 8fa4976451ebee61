/* Becoming the leader: at the start of a launch, or in place of one that is gone. */
#include "agent/leader.h"
#include "agent/source.h"
#include "cluster/address.h"
#include "control/succession.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <string.h>
#include <sys/random.h>

/* What a leader has before it leads. */
struct takeover {
    struct agent *agent;
    const struct experiment *experiment;
    int socket;
    json_t *contact;
    struct opened_run run;
    unsigned char key[LINK_KEY_BYTES];

    int last_segment, predecessor;
    double predecessor_wait_s;
    int status;
    struct error err;
};

static int listen_as(struct takeover *takeover)
{
    static const char *const keys[] = {"host", "boot", "pid_space",   "pid",
                                       "born", "job",  "incarnation", "addresses"};
    int port;
    takeover->socket = address_bind_any(&port, &takeover->err);
    if (takeover->socket < 0)
        return -1;
    /* From the moment that the journal names this port, it must not refuse. */
    listen(takeover->socket, SOMAXCONN);
    takeover->contact =
        json_pack("{si sf}", "port", port, "lease_s", takeover->experiment->timeouts.node_s);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set_new(takeover->contact, keys[i],
                            json_deep_copy(json_at(takeover->agent->record, keys[i])));
    return 0;
}

static void clear(struct takeover *takeover)
{
    opening_close(&takeover->run);
    release_descriptor(&takeover->socket);
    json_decref(takeover->contact);
}

/* Takes `first_event`, and adds what both kinds of start have. */
static struct leader *lead(struct takeover *takeover, json_t *first_event)
{
    AUTO_FREE char *source = source_path(takeover->experiment, takeover->run.dir);
    json_object_update_new(
        first_event,
        json_pack("{si ss*}", "epoch", journal_epoch(takeover->run.journal), "source", source));
    struct leader *leader =
        leader_create(takeover->agent, takeover->experiment, &takeover->run, first_event);
    members_open(leader, takeover->socket, takeover->key);
    takeover->run = (struct opened_run){0};
    takeover->socket = -1;
    return leader;
}

static void on_rendezvous_failure(void *leader, struct link *link, int status, const char *text)
{
    (void)link;
    leader_abort(leader, status, text);
}

int leader_start(struct agent *agent, struct error *err)
{
    struct takeover start = {.agent = agent, .experiment = agent->options->experiment};
    int status = listen_as(&start) < 0
                     ? STATUS_FAILED
                     : opening_open(agent->options, start.contact, &start.run, &start.err);
    if (status == STATUS_DONE && rundir_read_key(start.run.dir, start.key, &start.err) < 0)
        status = STATUS_FAILED;
    if (status != STATUS_DONE) {
        *err = start.err;
        clear(&start);
        return status;
    }
    uint32_t seed = 0;
    if (getentropy(&seed, sizeof seed) < 0)
        seed = (uint32_t)getpid();
    AUTO_FREE char *id = xformat("%s-%s", basename(start.run.dir), strchr(agent->name, '-') + 1);
    struct leader *leader = lead(&start, json_pack("{ss ss sI}", "type", "open", "id", id, "seed",
                                                   (json_int_t)(seed & INT32_MAX)));
    parties_await_launch(leader);
    members_attach_self(leader);

    json_object_set_new(start.contact, "dir", json_string(leader->run.dir));
    if (rendezvous_lead(agent->rendezvous, start.contact, on_rendezvous_failure, leader, err) < 0)
        leader_abort(leader, STATUS_FAILED, err->text);
    clear(&start);
    return STATUS_DONE;
}

struct takeover *takeover_create(struct agent *agent, int last_segment, int opened, int predecessor,
                                 double predecessor_wait_s)
{
    struct takeover *takeover = xmalloc(sizeof *takeover);
    *takeover = (struct takeover){.agent = agent,
                                  .experiment = agent->experiment,
                                  .run.dir = xstrdup(agent->dir),
                                  .last_segment = last_segment,
                                  .predecessor = predecessor,
                                  .predecessor_wait_s = predecessor_wait_s};
    if (listen_as(takeover) == 0)
        json_object_update_new(takeover->contact,
                               json_pack("{si si}", "agent", agent->id, "opened", opened));
    return takeover;
}

void takeover_claim(struct takeover *takeover)
{
    bool ready =
        takeover->contact && rundir_read_key(takeover->run.dir, takeover->key, &takeover->err) == 0;
    takeover->status = ready ? opening_take_over(takeover->contact, takeover->last_segment,
                                                 &takeover->run, &takeover->err)
                             : STATUS_FAILED;
}

void takeover_finish(struct takeover *takeover)
{
    struct agent *agent = takeover->agent;
    if (takeover->status == STATUS_DONE && takeover->run.state->phase != PHASE_RUNNING) {
        agent_finish(agent, leader_exit_status(takeover->run.state));
    } else if (takeover->status == STATUS_DONE && !agent->finishing) {
        say("%s takes over as the leader", json_text_at(agent->record, "host"));
        /* One whose claim failed has closed its port too, but its workers run on. */
        if (takeover->run.state->leader != takeover->predecessor)
            takeover->predecessor_wait_s =
                succession_wait_for_agents_s(takeover->experiment->timeouts.node_s);
        struct leader *leader =
            lead(takeover, json_pack("{ss si}", "type", "take_over", "leader", agent->id));
        members_await_return(leader, takeover->predecessor, takeover->predecessor_wait_s);
        members_attach_self(leader);
    }
    clear(takeover);
    free(takeover);
}
