#include "control/state.h"

#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

static const char *const PHASE_NAMES[] = {"pending", "running", "completed", "failed",
                                          "stopped", "invalid", "paused"};

const char *phase_name(enum phase phase)
{
    return PHASE_NAMES[phase];
}

static enum phase phase_in(const json_t *object)
{
    for (size_t i = 0; i < COUNT_OF(PHASE_NAMES); i++)
        if (json_text_is(object, "state", PHASE_NAMES[i]))
            return (enum phase)i;
    return PHASE_PENDING;
}

static const char *const CAUSE_NAMES[] = {"none", "signal", "warning", "lost", "user", "failure"};

const char *stop_cause_name(enum stop_cause cause)
{
    return CAUSE_NAMES[cause];
}

enum stop_cause stop_cause_in(const json_t *object)
{
    for (size_t i = 0; i < COUNT_OF(CAUSE_NAMES); i++)
        if (json_text_is(object, "cause", CAUSE_NAMES[i]))
            return (enum stop_cause)i;
    return STOP_NONE;
}

static void replace(json_t **field, json_t *value)
{
    json_incref(value);
    json_decref(*field);
    *field = value;
}

static json_t *array_from(const json_t *object, const char *key)
{
    json_t *array = json_at(object, key);
    return json_is_array(array) ? json_copy(array) : json_array();
}

static int64_t step_or_none(const json_t *object, const char *key)
{
    return json_at(object, key) ? json_int64_at(object, key) : -1;
}

struct run_state *state_create(void)
{
    struct run_state *state = xcalloc(1, sizeof *state);
    state->agents = json_array();
    return state;
}

void state_destroy(struct run_state *state)
{
    if (!state)
        return;
    for (int i = 0; i < state->trial_count; i++) {
        struct trial *trial = state->trials[i];
        json_decref(trial->hparams);
        json_decref(trial->slots);
        json_decref(trial->failure);
        json_decref(trial->own);
        json_decref(trial->standing);
        json_decref(trial->avoided);
        json_decref(trial->code);
        json_decref(trial->rollbacks);
        json_decref(trial->checkpoints);
        free(trial);
    }
    json_decref(state->config);
    json_decref(state->agents);
    json_decref(state->sizes);
    json_decref(state->set_aside);
    free(state->reason);
    free(state->trials);
    free(state->id);
    free(state);
}

struct trial *state_trial(const struct run_state *state, int id)
{
    return id >= 1 && id <= state->trial_count ? state->trials[id - 1] : NULL;
}

/* A trial_created record is a trial's snapshot with most of it left out. */
static void add_trial(struct run_state *state, const json_t *from)
{
    struct trial *trial = xmalloc(sizeof *trial);
    *trial = (struct trial){
        .id = state->trial_count + 1,
        .phase = phase_in(from),
        .hparams = json_incref(json_at(from, "hparams")),
        .seed = (uint32_t)json_int64_at(from, "seed"),
        .uses_library = json_true_at(from, "uses_library"),
        .attempts = json_int_at(from, "attempts"),
        .restarts = json_int_at(from, "restarts"),
        .budget_used = json_int_at(from, "budget_used"),
        .slots = json_incref(json_at(from, "slots")),
        .failure = json_incref(json_at(from, "failure")),
        .own = json_incref(json_at(from, "own")),
        .standing = json_incref(json_at(from, "standing")),
        .best_metric = json_double_at(from, "best_metric"),
        .size = json_int_at(from, "size"),
        .avoided = json_incref(json_at(from, "avoided")),
        .ending = phase_in(json_at(from, "ending")),
        .last_save = json_int64_at(from, "ending.save"),
        .committed_save = json_int64_at(from, "committed_save"),
        .origin_step = step_or_none(from, "origin_step"),
        .code = json_incref(json_at(from, "code")),
        .rollbacks = array_from(from, "rollbacks"),
        .checkpoints = array_from(from, "checkpoints"),
        .steps = json_int64_at(from, "steps"),
        .validation_lag = json_int64_at(from, "validation_lag"),
        .validated_step = step_or_none(from, "validated_step"),
        .metric = json_double_at(from, "metric"),
    };
    state->trials = xgrow(state->trials, (size_t)state->trial_count, sizeof(struct trial *));
    state->trials[state->trial_count++] = trial;
}

static json_t *trial_snapshot(const struct trial *trial)
{
    json_t *all =
        json_pack("{ss sO? sI sb si si si si}", "state", phase_name(trial->phase), "hparams",
                  trial->hparams, "seed", (json_int_t)trial->seed, "uses_library",
                  trial->uses_library, "attempts", trial->attempts, "restarts", trial->restarts,
                  "budget_used", trial->budget_used, "size", trial->size);
    json_object_update_new(
        all, json_pack("{sO* so sO* sO* sO* sO* sO* so so}", "standing", trial->standing,
                       "best_metric", json_from_double(trial->best_metric), "slots", trial->slots,
                       "failure", trial->failure, "own", trial->own, "code", trial->code, "avoided",
                       trial->avoided, "rollbacks", json_copy(trial->rollbacks), "checkpoints",
                       json_copy(trial->checkpoints)));
    json_object_update_new(
        all, json_pack("{sI sI sI sI sI so s{ss sI}}", "steps", (json_int_t)trial->steps,
                       "origin_step", (json_int_t)trial->origin_step, "validated_step",
                       (json_int_t)trial->validated_step, "validation_lag",
                       (json_int_t)trial->validation_lag, "committed_save",
                       (json_int_t)trial->committed_save, "metric", json_from_double(trial->metric),
                       "ending", "state", phase_name(trial->ending), "save",
                       (json_int_t)trial->last_save));
    return all;
}

json_t *state_snapshot(const struct run_state *state)
{
    json_t *trials = json_array();
    for (int i = 0; i < state->trial_count; i++)
        json_array_append_new(trials, trial_snapshot(state->trials[i]));
    json_t *all =
        json_pack("{ss ss* ss* ss si si si sb si}", "state", phase_name(state->phase), "id",
                  state->id, "reason", state->reason, "cause", stop_cause_name(state->stop_cause),
                  "opened", state->opened, "epoch", state->epoch, "leader", state->leader, "gained",
                  state->gained, "barren_starts", state->barren_starts);
    json_object_update_new(all, json_pack("{sf sf sO* sI sI sO* sO* so so}", "clock_s",
                                          state->clock_s, "spent_s", state->spent_s, "config",
                                          state->config, "seed", (json_int_t)state->seed,
                                          "random_drawn", (json_int_t)state->random_drawn, "sizes",
                                          state->sizes, "set_aside", state->set_aside, "agents",
                                          json_copy(state->agents), "trials", trials));
    return all;
}

static void stop_requested(struct run_state *state, const json_t *record)
{
    state->stop_cause = stop_cause_in(record);
    free(state->reason);
    state->reason = json_at(record, "reason") ? xstrdup(json_text_at(record, "reason")) : NULL;
}

static void run_ended(struct run_state *state, const json_t *record)
{
    state->phase = phase_in(record);
    stop_requested(state, record);
}

static void leader_changed(struct run_state *state, const json_t *record)
{
    state->epoch = json_int_at(record, "epoch");
    state->leader = json_int_at(record, "leader");
}

/* Sets are replaced rather than changed, because snapshots share them. */
static void add_host(json_t **hosts, const json_t *record)
{
    json_auto_t *copy = *hosts ? json_copy(*hosts) : json_object();
    json_object_set_new(copy, json_text_at(record, "host"), json_true());
    replace(hosts, copy);
}

static void node_set_aside(struct run_state *state, const json_t *record)
{
    add_host(&state->set_aside, record);
}

static void node_excluded(struct trial *trial, const json_t *record)
{
    add_host(&trial->avoided, record);
}

static void agents_joined(struct run_state *state, const json_t *record)
{
    json_array_extend(state->agents, json_at(record, "agents"));
    if (json_at(record, "sizes"))
        replace(&state->sizes, json_at(record, "sizes"));
}

static void run_opened(struct run_state *state, const json_t *record)
{
    run_ended(state, NULL);
    state->phase = PHASE_RUNNING;
    leader_changed(state, record);
    state->opened = state->epoch;
    state->barren_starts = state->gained || !state->config ? 0 : state->barren_starts + 1;
    state->gained = false;
    replace(&state->sizes, NULL);
    replace(&state->set_aside, NULL);
    if (!state->id && json_at(record, "id"))
        state->id = xstrdup(json_text_at(record, "id"));
    state->seed = (uint32_t)json_int64_at(record, "seed");
    replace(&state->config, json_at(record, "config"));
    json_array_clear(state->agents);
}

static void snapshot(struct run_state *state, const json_t *record)
{
    const json_t *from = json_at(record, "state");
    run_opened(state, from);
    run_ended(state, from);
    agents_joined(state, from);
    state->opened = json_int_at(from, "opened");
    state->clock_s = json_number_value(json_at(from, "clock_s"));
    state->spent_s = json_number_value(json_at(from, "spent_s"));
    state->gained = json_true_at(from, "gained");
    state->barren_starts = json_int_at(from, "barren_starts");
    replace(&state->set_aside, json_at(from, "set_aside"));
    state->random_drawn = (uint64_t)json_int64_at(from, "random_drawn");
    JSON_EACH(trial, json_at(from, "trials"))
        add_trial(state, trial);
}

/* Elements are replaced rather than changed, because snapshots share them. */
static void mark(json_t *array, size_t index, const char *flag)
{
    json_t *copy = json_copy(json_array_get(array, index));
    json_object_set_new(copy, flag, json_true());
    json_array_set_new(array, index, copy);
}

static void agent_lost(struct run_state *state, const json_t *record)
{
    mark(state->agents, (size_t)json_int_at(record, "agent"), "lost");
}

static void trial_created(struct run_state *state, const json_t *record)
{
    state->random_drawn = (uint64_t)json_int64_at(record, "random_drawn");
    add_trial(state, record);
}

static void trial_reopened(struct trial *trial, const json_t *record)
{
    trial->budget_used = 0;
    /* What was found damaged may have been put right since, unless the trial has gone on without
     * it. */
    bool went_on = trial->phase != PHASE_FAILED;
    for (size_t i = json_array_size(trial->checkpoints);
         !went_on && i-- > 0 && json_true_at(json_array_get(trial->checkpoints, i), "damaged");) {
        json_t *copy = json_copy(json_array_get(trial->checkpoints, i));
        json_object_del(copy, "damaged");
        json_array_set_new(trial->checkpoints, i, copy);
    }
    trial->phase = trial->ending = PHASE_PENDING;
    replace(&trial->slots, NULL);
    if (json_at(record, "hparams"))
        replace(&trial->hparams, json_at(record, "hparams"));
}

static int64_t rollback_field(const struct trial *trial, size_t index, size_t field)
{
    return json_integer_value(json_array_get(json_array_get(trial->rollbacks, index), field));
}

static void attempt_started(struct trial *trial, const json_t *record)
{
    int64_t from_step = step_or_none(record, "from_step");
    trial->phase = PHASE_RUNNING;
    trial->attempts = json_int_at(record, "attempt");
    trial->steps = from_step < 0 ? 0 : from_step;
    replace(&trial->slots, json_at(record, "slots"));
    trial->size = (int)json_array_size(trial->slots);
    trial->origin_step = from_step;
    trial->ending = PHASE_PENDING;
    if (trial->validated_step > from_step) {
        trial->metric = json_double_at(record, "from_metric");
        trial->validated_step = isnan(trial->metric) ? -1 : from_step;
    }
    if (from_step < 0)
        trial->best_metric = NAN;
    if (trial->attempts == 1)
        return;
    size_t count;
    while ((count = json_array_size(trial->rollbacks)) &&
           rollback_field(trial, count - 1, 1) >= from_step)
        json_array_remove(trial->rollbacks, count - 1);
    json_array_append_new(trial->rollbacks,
                          json_pack("[iI]", trial->attempts, (json_int_t)from_step));
}

static void reach_step(struct trial *trial, const json_t *record)
{
    if (json_int64_at(record, "step") > trial->steps)
        trial->steps = json_int64_at(record, "step");
}

static void attempt_ended(struct trial *trial, const json_t *record)
{
    trial->phase = PHASE_PENDING;
    trial->restarts += json_true_at(record, "restart");
    trial->budget_used = (json_true_at(record, "progressed") ? 0 : trial->budget_used) +
                         json_true_at(record, "restart");
    trial->ending = phase_in(record);
    trial->last_save = json_int64_at(record, "save");
    replace(&trial->slots, NULL);
    if (json_at(record, "failure"))
        replace(&trial->failure, json_at(record, "failure"));
    reach_step(trial, record);
}

static void trial_ended(struct trial *trial, const json_t *record)
{
    trial->phase = phase_in(record);
    if (json_at(record, "failure"))
        replace(&trial->failure, json_at(record, "failure"));
}

static void own_checkpoints(struct trial *trial, const json_t *record)
{
    replace(&trial->own, json_at(record, "ledger"));
}

static void trial_judged(struct trial *trial, const json_t *record)
{
    replace(&trial->standing, json_at(record, "standing"));
}

static void attempt_code(struct trial *trial, const json_t *record)
{
    replace(&trial->code, json_at(record, "code"));
}

static void library_used(struct trial *trial, const json_t *record)
{
    (void)record;
    trial->uses_library = true;
}

static void validated(struct trial *trial, const json_t *record)
{
    trial->validated_step = json_int64_at(record, "step");
    trial->metric = json_double_at(record, "metric");
    if (json_true_at(record, "best"))
        trial->best_metric = trial->metric;
    reach_step(trial, record);
    if (trial->steps - trial->validated_step > trial->validation_lag)
        trial->validation_lag = trial->steps - trial->validated_step;
    JSON_EACH(checkpoint, trial->checkpoints) {
        if (json_int64_at(checkpoint, "step") != trial->validated_step)
            continue;
        json_t *copy = json_copy(checkpoint);
        json_object_set(copy, "metric", json_at(record, "metric"));
        json_array_set_new(trial->checkpoints, checkpoint_index, copy);
    }
}

static void checkpoint_committed(struct trial *trial, const json_t *record)
{
    trial->committed_save = json_int64_at(record, "save");
    json_array_append_new(trial->checkpoints,
                          json_pack("{sO? sO? sO? sO*}", "name", json_at(record, "name"), "step",
                                    json_at(record, "step"), "time", json_at(record, "time"),
                                    "metric", json_at(record, "metric")));
    reach_step(trial, record);
}

static size_t checkpoint_named(const struct trial *trial, const json_t *record)
{
    JSON_EACH(checkpoint, trial->checkpoints)
        if (json_text_is(checkpoint, "name", json_text_at(record, "name")))
            return checkpoint_index;
    return SIZE_MAX;
}

static void checkpoint_damaged(struct trial *trial, const json_t *record)
{
    mark(trial->checkpoints, checkpoint_named(trial, record), "damaged");
}

static void checkpoint_uploaded(struct trial *trial, const json_t *record)
{
    mark(trial->checkpoints, checkpoint_named(trial, record), "uploaded");
}

static void checkpoint_removed(struct trial *trial, const json_t *record)
{
    json_array_remove(trial->checkpoints, checkpoint_named(trial, record));
}

static const struct {
    const char *type;
    void (*to_run)(struct run_state *state, const json_t *record);
    void (*to_trial)(struct trial *trial, const json_t *record);
} RECORDS[] = {
    {"snapshot", .to_run = snapshot},
    {"run_opened", .to_run = run_opened},
    {"run_ended", .to_run = run_ended},
    {"stop_requested", .to_run = stop_requested},
    {"leader_changed", .to_run = leader_changed},
    {"node_set_aside", .to_run = node_set_aside},
    {"node_excluded", .to_trial = node_excluded},
    {"agents_joined", .to_run = agents_joined},
    {"agent_lost", .to_run = agent_lost},
    {"trial_created", .to_run = trial_created},
    {"trial_reopened", .to_trial = trial_reopened},
    {"trial_judged", .to_trial = trial_judged},
    {"trial_ended", .to_trial = trial_ended},
    {"attempt_started", .to_trial = attempt_started},
    {"attempt_ended", .to_trial = attempt_ended},
    {"attempt_code", .to_trial = attempt_code},
    {"own_checkpoints", .to_trial = own_checkpoints},
    {"library_used", .to_trial = library_used},
    {"validated", .to_trial = validated},
    {"checkpoint_committed", .to_trial = checkpoint_committed},
    {"checkpoint_damaged", .to_trial = checkpoint_damaged},
    {"checkpoint_uploaded", .to_trial = checkpoint_uploaded},
    {"checkpoint_removed", .to_trial = checkpoint_removed},
};

static bool is_gain(const json_t *record)
{
    return json_text_is(record, "type", "checkpoint_committed") || json_true_at(record, "fresh") ||
           json_true_at(record, "progressed") ||
           (json_text_is(record, "type", "trial_ended") && phase_in(record) != PHASE_STOPPED);
}

static void keep_time(struct run_state *state, const json_t *record)
{
    double now_s = json_double_at(record, "time");
    /* The records that open a run come after a time when it was not running. */
    bool opening = json_text_is(record, "type", "run_opened") || json_true_at(record, "opening");
    if (state->phase == PHASE_RUNNING && !opening && now_s > state->clock_s)
        state->spent_s += now_s - state->clock_s;
    if (!isnan(now_s))
        state->clock_s = now_s;
}

int state_apply(void *state, const json_t *record, struct error *err)
{
    const char *type = json_text_at(record, "type");
    if (strcmp(type, "together") == 0) {
        JSON_EACH(part, json_at(record, "records"))
            if (state_apply(state, part, err) < 0)
                return -1;
        return 0;
    }
    keep_time(state, record);
    for (size_t i = 0; i < COUNT_OF(RECORDS); i++) {
        if (strcmp(type, RECORDS[i].type) != 0)
            continue;
        struct trial *trial = state_trial(state, json_int_at(record, "trial"));
        ((struct run_state *)state)->gained |= is_gain(record);
        if (RECORDS[i].to_run)
            RECORDS[i].to_run(state, record);
        else if (trial)
            RECORDS[i].to_trial(trial, record);
        else
            return error_set(err, "a %s record names an unknown trial", type);
        return 0;
    }
    return error_set(err, "this dettrain does not know records of type \"%s\"", type);
}

char *state_checkpoint_uuid(const struct run_state *state, const struct trial *trial,
                            const json_t *checkpoint)
{
    AUTO_FREE char *name = xformat("%s %d %s", state->id ? state->id : "", trial->id,
                                   json_text_at(checkpoint, "name"));
    XXH128_hash_t hash = XXH3_128bits(name, strlen(name));
    AUTO_FREE char *digits =
        xformat("%016llx%016llx", (unsigned long long)hash.high64, (unsigned long long)hash.low64);
    return xformat("%.8s-%.4s-8%.3s-8%.3s-%.12s", digits, digits + 8, digits + 13, digits + 17,
                   digits + 20);
}

const json_t *trial_latest_checkpoint(const struct trial *trial)
{
    for (size_t i = json_array_size(trial->checkpoints); i-- > 0;)
        if (!json_true_at(json_array_get(trial->checkpoints, i), "damaged"))
            return json_array_get(trial->checkpoints, i);
    return NULL;
}

int64_t trial_kept_through(const struct trial *trial, int attempt)
{
    size_t count = json_array_size(trial->rollbacks);
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (rollback_field(trial, middle, 0) > attempt)
            high = middle;
        else
            low = middle + 1;
    }
    return low < count ? rollback_field(trial, low, 1) : INT64_MAX;
}
