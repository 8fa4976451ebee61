/* scribe.c. Segments roll by chance, as no journal here grows long enough to want it. */
#include "control/controller.h"
#include "leader.h"
#include "scenario.h"
#include "util/json.h"

#include <errno.h>
#include <math.h>

enum { BATCHES_PER_ROLL = 40 };

struct batch {
    json_t *records, *commands, *snapshot;
    int head;
    bool pulse, failed, replaced;
    double began_s;
};

struct scribe {
    struct leader *leader;
    struct controller *controller;
    json_t *records, *commands; /* for the next batch */
    struct batch batch;
    int segment;
    double confirmed_s;
    bool pulse_is_due, failed;
    struct lane *lane;
    struct timer flush, pulse, wake;
};

static int write_records(struct scribe *scribe)
{
    struct journal *journal = scribe->leader->journal;
    const struct batch *batch = &scribe->batch;
    if (journal_commit(journal, batch->records, NULL) < 0)
        return -1;
    history_acknowledge(batch->head, scribe->segment);
    if (!batch->snapshot)
        return 0;
    scribe->segment++;
    return journal_roll(journal, batch->snapshot, NULL);
}

static void write_batch(void *context)
{
    struct scribe *scribe = context;
    struct batch *batch = &scribe->batch;
    const struct journal *journal = scribe->leader->journal;
    batch->failed = (json_array_size(batch->records) && write_records(scribe) < 0) ||
                    (batch->pulse && journal_check_lead(journal, NULL) < 0);
    batch->replaced = batch->failed && errno == EEXIST;
    if (batch->pulse && !batch->failed)
        disk_write_pulse(journal_epoch(journal));
}

static void carry_out(struct scribe *scribe, json_t *commands)
{
    JSON_EACH(command, commands)
        leader_carry_out(scribe->leader, command);
    json_array_clear(commands);
}

static void batch_done(void *context)
{
    struct scribe *scribe = context;
    struct batch *batch = &scribe->batch;
    json_array_clear(batch->records);
    scribe->failed |= batch->failed;
    if (scribe->failed) {
        leader_on_journal_failure(scribe->leader, batch->replaced);
    } else {
        scribe->confirmed_s = batch->began_s;
        carry_out(scribe, batch->commands);
        timer_after(&scribe->flush, 0);
    }
    agent_on_progress(scribe->leader->agent);
}

static void flush(void *context)
{
    struct scribe *scribe = context;
    struct batch spent = scribe->batch;
    bool unrecorded = json_array_size(scribe->records) || json_array_size(spent.records);
    if (scribe->failed)
        return;
    if (!unrecorded)
        carry_out(scribe, scribe->commands);
    if (lane_is_busy(scribe->lane) || (!unrecorded && !scribe->pulse_is_due))
        return;
    const struct history *history = &scribe->leader->history;
    bool rolls = unrecorded && one_in(BATCHES_PER_ROLL);
    scribe->batch = (struct batch){.records = scribe->records,
                                   .commands = scribe->commands,
                                   .snapshot = rolls ? retain(history_snapshot(history)) : NULL,
                                   .head = history->head,
                                   .pulse = scribe->pulse_is_due,
                                   .began_s = now_s()};
    scribe->records = spent.records;
    scribe->commands = spent.commands;
    scribe->pulse_is_due = false;
    lane_add(scribe->lane, write_batch, batch_done, scribe);
}

void scribe_submit(struct scribe *scribe, json_t *event)
{
    json_auto_t *owned = event;
    struct leader *leader = scribe->leader;
    if (scribe->failed)
        return;
    trace_json(&leader->agent->host, "handles", owned);
    json_auto_t *commands = json_array();
    size_t known = json_array_size(scribe->records);
    controller_handle(scribe->controller, owned, now_s(), scribe->records, commands);
    for (; known < json_array_size(scribe->records); known++)
        history_add(&leader->history, json_array_get(scribe->records, known));
    bool holds_wait = controller_releases_saves(scribe->records) ||
                      controller_releases_saves(scribe->batch.records);
    JSON_EACH(command, commands) {
        if (json_text_is(command, "type", "hold") && !holds_wait)
            leader_carry_out(leader, command);
        else
            json_array_append(scribe->commands, command);
    }
    timer_within(&scribe->flush, 0);
    double wake_s = controller_wake_time(scribe->controller);
    if (isfinite(wake_s))
        timer_within(&scribe->wake, wake_s - now_s());
}

void scribe_defer(struct scribe *scribe, json_t *command)
{
    json_array_append_new(scribe->commands, command);
}

static void on_wake(void *scribe)
{
    scribe_submit(scribe, json_pack("{ss}", "type", "wake"));
}

static void on_pulse(void *context)
{
    struct scribe *scribe = context;
    if (scribe->leader->history.state->phase != PHASE_RUNNING)
        return;
    scribe->pulse_is_due = true;
    timer_after(&scribe->pulse, succession_pulse_s(scenario.timeout_s));
    flush(scribe);
}

static void clear(void *context)
{
    const struct scribe *scribe = context;
    history_check_replay(&scribe->leader->history);
    controller_destroy(scribe->controller);
}

struct scribe *scribe_create(struct leader *leader)
{
    struct host *host = &leader->agent->host;
    struct scribe *scribe = allocate(sizeof *scribe, clear);
    *scribe = (struct scribe){
        .leader = leader,
        .controller = controller_create(leader->history.state, scenario.experiment),
        .records = retain(json_array()),
        .commands = retain(json_array()),
        .batch = {.records = retain(json_array()), .commands = retain(json_array())},
        .segment = journal_epoch(leader->journal),
        .confirmed_s = now_s(),
        .lane = lane_for(host),
        .flush = timer_for(host, flush, scribe),
        .pulse = timer_for(host, on_pulse, scribe),
        .wake = timer_for(host, on_wake, scribe),
    };
    timer_after(&scribe->pulse, succession_pulse_s(scenario.timeout_s));
    return scribe;
}

void scribe_halt(struct scribe *scribe)
{
    scribe->failed = true;
    timer_stop(&scribe->pulse);
}

bool scribe_is_idle(const struct scribe *scribe)
{
    return !lane_is_busy(scribe->lane);
}

double scribe_unconfirmed_s(const struct scribe *scribe)
{
    return now_s() - scribe->confirmed_s;
}
