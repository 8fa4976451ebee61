#include "promises.h"

#include "history.h"
#include "scenario.h"
#include "util/alloc.h"
#include "util/json.h"

/* For each trial, a bit for each step that has had a checkpoint. */
static json_t *committed_steps;

void promises_begin(void)
{
    committed_steps = retain(json_array());
}

void promises_check_checkpoints(int id)
{
    JSON_EACH(checkpoint, state_trial(history_acknowledged(), id)->checkpoints)
        REQUIRE(disk_checkpoint_step(id, json_text_at(checkpoint, "name")) ==
                    json_int_at(checkpoint, "step"),
                "an acknowledged checkpoint of trial %d is lost", id);
}

static json_t *steps_of(const struct trial *trial)
{
    while (json_array_size(committed_steps) <= (size_t)trial->id)
        json_array_append_new(committed_steps, json_integer(0));
    return json_array_get(committed_steps, (size_t)trial->id);
}

static bool was_committed(const struct trial *trial, int step)
{
    return json_integer_value(steps_of(trial)) >> step & 1;
}

static void check_slots_are_free(const json_t *slots)
{
    const struct run_state *state = history_acknowledged();
    size_t count = json_array_size(state->agents) * (size_t)scenario.slots_per_node;
    AUTO_FREE bool *taken = xcalloc(count, sizeof *taken);
    for (int i = 0; i < state->trial_count; i++)
        JSON_EACH(slot, state->trials[i]->slots)
            taken[json_integer_value(slot)] = true;
    JSON_EACH(slot, slots) {
        size_t index = (size_t)json_integer_value(slot);
        const json_t *agent =
            json_array_get(state->agents, index / (size_t)scenario.slots_per_node);
        REQUIRE(agent && !json_true_at(agent, "lost"),
                "a slot is given that the run does not have");
        REQUIRE(!taken[index], "a slot is given twice");
        taken[index] = true;
    }
}

static void attempt_started(const struct trial *trial, const json_t *record)
{
    const json_t *slots = json_at(record, "slots");
    REQUIRE(trial->phase == PHASE_PENDING && json_int_at(record, "attempt") == trial->attempts + 1,
            "trial %d gets an attempt out of turn", trial->id);
    REQUIRE(!history_acknowledged()->stop_cause, "trial %d starts after a stop", trial->id);
    REQUIRE((int)json_array_size(slots) >= scenario.least_slots, "trial %d gets too few slots",
            trial->id);
    REQUIRE(json_integer_value(steps_of(trial)) >> json_int_at(record, "from_step") <= 1,
            "trial %d goes back behind an acknowledged checkpoint", trial->id);
    check_slots_are_free(slots);
}

static void attempt_ended(const struct trial *trial, const json_t *record)
{
    for (const struct attempt *attempt = attempts_all(); attempt; attempt = attempt->earlier)
        if (attempt->sheltered && attempt->trial == trial->id && attempt->number == trial->attempts)
            REQUIRE(!json_text_is(record, "state", "pending"),
                    "trial %d loses its attempt to a leader that did not host it", trial->id);
}

static void checkpoint_committed(const struct trial *trial, const json_t *record)
{
    json_t *steps = steps_of(trial);
    json_integer_set(steps, json_integer_value(steps) | 1 << json_int_at(record, "step"));
}

static void trial_reopened(const struct trial *trial, const json_t *record)
{
    (void)record;
    REQUIRE(trial->phase != PHASE_COMPLETED || trial->validated_step < 0,
            "the result of trial %d is lost", trial->id);
}

static void trial_ended(const struct trial *trial, const json_t *record)
{
    int id = trial->id;
    bool pauses = json_text_is(record, "state", "paused");
    if (json_text_is(record, "state", "stopped") || json_true_at(trial->standing, "stopped"))
        return;
    REQUIRE(pauses || json_text_is(record, "state", "completed"),
            "trial %d fails with restarts left", id);
    int length =
        pauses || trial->phase == PHASE_PAUSED ? (int)trial->validated_step : scenario.steps;
    REQUIRE(trial->validated_step == length && trial->metric == scenario_metric(id, length),
            "trial %d ends without its last metric", id);
    if (!scenario.save_every)
        return;
    REQUIRE(json_int_at(trial_latest_checkpoint(trial), "step") >= length,
            "trial %d ends without its last checkpoint", id);
    for (int step = KEEP_EVERY; step <= length; step += KEEP_EVERY)
        REQUIRE(was_committed(trial, step), "trial %d ends without a save that it was to keep", id);
}

static const struct {
    const char *type;
    void (*check)(const struct trial *trial, const json_t *record);
} RECORDS[] = {
    {"attempt_started", attempt_started},
    {"attempt_ended", attempt_ended},
    {"checkpoint_committed", checkpoint_committed},
    {"trial_reopened", trial_reopened},
    {"trial_ended", trial_ended},
};

void promises_check_record(const json_t *record)
{
    const struct trial *trial = state_trial(history_acknowledged(), json_int_at(record, "trial"));
    for (size_t i = 0; trial && i < COUNT_OF(RECORDS); i++)
        if (json_text_is(record, "type", RECORDS[i].type))
            RECORDS[i].check(trial, record);
}

static bool share_a_slot(const struct group *a, const struct group *b)
{
    JSON_EACH(ours, json_at(a->start, "local_slots"))
        JSON_EACH(theirs, json_at(b->start, "local_slots"))
            if (json_int_at(ours, "gpu") == json_int_at(theirs, "gpu"))
                return true;
    return false;
}

void promises_check_launch(const struct group *group)
{
    const struct attempt *attempt = group->attempt;
    for (const struct attempt *other = attempts_all(); other; other = other->earlier)
        REQUIRE(other == attempt || other->trial != attempt->trial || !other->running,
                "trial %d has two live attempts", attempt->trial);
    for (const struct group *other = group->agent->groups; other; other = other->next)
        REQUIRE(!workers_are_running(other) || !share_a_slot(group, other),
                "a slot runs two workers");
}
