/* Periods count from step 0, not from the last event, so that a resumed trial keeps the schedule of
 * an unbroken one. */
#include <dettrain/sequencer.h>

#include "util/alloc.h"
#include "util/json.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

enum { DEFAULT_SCHEDULING_UNIT = 100 };

/* Steps travel in JSON, whose readers may hold them as doubles. */
#define STEPS_MAX ((int64_t)1 << 53)

enum policy { SAVE_BEST, SAVE_ALL, SAVE_NONE };

struct dettrain_sequencer {
    int64_t total_steps;
    int64_t report_period, validation_period, checkpoint_period; /* in steps; 0 is never */
    bool initial_validation;
    bool smaller_is_better;
    enum policy policy;

    int64_t step, validated_step, saved_step;
    double best;            /* NaN before the first */
    bool policy_wants_save; /* after the validation of this step */
    bool stopping;
};

struct units {
    int64_t global_batch_size;
    int64_t records_per_epoch; /* 0 if unknown */
};

static int read_count(const struct dettrain_value *config, const char *path, int64_t least,
                      int64_t *count)
{
    int found = dettrain_get_int(config, path, count);
    if (found > 0 && (*count < least || *count > STEPS_MAX))
        return dettrain_set_error("%s must be between %" PRId64 " and %" PRId64 ", not %" PRId64,
                                  path, least, STEPS_MAX, *count);
    return found;
}

/* The steps that it takes to see so many epochs and records. An epoch's last batch may be short. */
static int count_steps(const struct units *units, const char *key, int64_t epochs, int64_t records,
                       int64_t *steps)
{
    int64_t batch = units->global_batch_size;
    int64_t epoch = units->records_per_epoch;
    if (batch < 1)
        return dettrain_set_error("%s needs global_batch_size, unless it is in batches", key);
    if (epochs > 0 && epoch < 1)
        return dettrain_set_error("%s is in epochs, which needs records_per_epoch", key);
    int64_t steps_per_epoch = 0;
    if (epoch > 0) {
        steps_per_epoch = (epoch - 1) / batch + 1;
        epochs += records / epoch;
        records %= epoch;
    }
    if (epochs > 0 && epochs > STEPS_MAX / steps_per_epoch)
        return dettrain_set_error("%s is more than %" PRId64 " batches", key, STEPS_MAX);
    *steps = epochs * steps_per_epoch + records / batch + (records % batch != 0);
    return 1;
}

/* 1 with the length in *steps, 0 if it is absent, or -1. */
static int read_length(const struct dettrain_value *config, const struct units *units,
                       const char *key, int64_t *steps)
{
    enum { BATCHES, RECORDS, EPOCHS };
    static const char *const names[] = {"batches", "records", "epochs"};
    for (size_t unit = 0; unit < COUNT_OF(names); unit++) {
        char path[64];
        snprintf(path, sizeof path, "%s.%s", key, names[unit]);
        int found = read_count(config, path, 0, steps);
        if (found < 0 || (found && (unit == BATCHES || *steps == 0)))
            return found;
        if (found)
            return count_steps(units, key, unit == EPOCHS ? *steps : 0,
                               unit == RECORDS ? *steps : 0, steps);
    }
    /* Determined reads a bare number as batches. */
    return read_count(config, key, 0, steps);
}

static int read_total(const struct dettrain_value *config, const struct units *units,
                      int64_t default_epochs, int64_t *steps)
{
    static const char key[] = "searcher.max_length";
    int found = read_length(config, units, key, steps);
    if (found == 0 && default_epochs > 0)
        found = count_steps(units, key, default_epochs, 0, steps);
    if (found >= 0 && *steps == 0)
        return dettrain_set_error("%s must say how long to train, such as {epochs: 3}", key);
    return found;
}

static int read_policy(const struct dettrain_value *config, enum policy *policy)
{
    static const char *const names[] = {
        [SAVE_BEST] = "best", [SAVE_ALL] = "all", [SAVE_NONE] = "none"};
    const char *name = names[SAVE_BEST];
    if (dettrain_get_string(config, "checkpoint_policy", &name) < 0)
        return -1;
    for (*policy = 0; *policy < COUNT_OF(names); ++*policy)
        if (strcmp(name, names[*policy]) == 0)
            return 0;
    return dettrain_set_error("checkpoint_policy must be best, all or none, not %.200s", name);
}

static int read_schedule(struct dettrain_sequencer *into, const struct dettrain_value *config,
                         const struct dettrain_course *course)
{
    struct units units = {.global_batch_size = course->global_batch_size};
    if (read_count(config, "records_per_epoch", 0, &units.records_per_epoch) < 0)
        return -1;
    if (units.records_per_epoch == 0)
        units.records_per_epoch = course->records;
    if (read_total(config, &units, course->default_epochs, &into->total_steps) < 0 ||
        read_length(config, &units, "min_validation_period", &into->validation_period) < 0 ||
        read_length(config, &units, "min_checkpoint_period", &into->checkpoint_period) < 0 ||
        read_count(config, "scheduling_unit", 1, &into->report_period) < 0 ||
        dettrain_get_bool(config, "perform_initial_validation", &into->initial_validation) < 0 ||
        dettrain_get_bool(config, "searcher.smaller_is_better", &into->smaller_is_better) < 0)
        return -1;
    return read_policy(config, &into->policy);
}

struct dettrain_sequencer *dettrain_sequencer_create(const struct dettrain_value *config,
                                                     const struct dettrain_course *course)
{
    struct dettrain_sequencer fresh = {.report_period = DEFAULT_SCHEDULING_UNIT,
                                       .smaller_is_better = true,
                                       .validated_step = -1,
                                       .best = NAN};
    if (read_schedule(&fresh, config, course) < 0)
        return NULL;
    if (course->test) {
        fresh.total_steps = 1;
        fresh.initial_validation = false;
    }
    struct dettrain_sequencer *sequencer = malloc(sizeof *sequencer);
    if (sequencer)
        *sequencer = fresh;
    else
        dettrain_set_error("out of memory");
    return sequencer;
}

void dettrain_sequencer_destroy(struct dettrain_sequencer *sequencer)
{
    free(sequencer);
}

int64_t dettrain_sequencer_total_steps(const struct dettrain_sequencer *sequencer)
{
    return sequencer->total_steps;
}

static bool period_ends(int64_t step, int64_t period)
{
    return period > 0 && step % period == 0;
}

static int64_t next_pause(const struct dettrain_sequencer *sequencer)
{
    const int64_t periods[] = {sequencer->report_period, sequencer->validation_period,
                               sequencer->checkpoint_period};
    int64_t pause = sequencer->total_steps;
    for (size_t i = 0; i < COUNT_OF(periods); i++)
        if (periods[i] > 0)
            pause = MIN(pause, (sequencer->step / periods[i] + 1) * periods[i]);
    return pause;
}

struct dettrain_workload dettrain_sequencer_next(const struct dettrain_sequencer *sequencer)
{
    int64_t step = sequencer->step;
    bool at_end = step >= sequencer->total_steps;
    bool validate = step == 0 ? sequencer->initial_validation
                              : at_end || period_ends(step, sequencer->validation_period);
    bool keep = at_end || sequencer->stopping || sequencer->policy_wants_save;
    bool save = keep || period_ends(step, sequencer->checkpoint_period);

    struct dettrain_workload next = {.kind = DETTRAIN_TERMINATE, .step = step, .until = step};
    if (validate && sequencer->validated_step != step && !sequencer->stopping) {
        next.kind = DETTRAIN_VALIDATE;
    } else if (save && sequencer->saved_step != step) {
        next.kind = DETTRAIN_CHECKPOINT;
        next.save_flags = keep ? DETTRAIN_SAVE_KEEP : 0;
    } else if (!at_end && !sequencer->stopping) {
        next.kind = DETTRAIN_TRAIN;
        next.until = next_pause(sequencer);
    }
    return next;
}

void dettrain_sequencer_trained(struct dettrain_sequencer *sequencer, int64_t step)
{
    sequencer->step = step;
    sequencer->policy_wants_save = false;
}

void dettrain_sequencer_validated(struct dettrain_sequencer *sequencer, double metric)
{
    double best = sequencer->best;
    bool better = isnan(best) || (sequencer->smaller_is_better ? metric < best : metric > best);
    /* Untrained weights are never saved, so they set no standard. */
    bool is_best = better && isfinite(metric) && sequencer->step > 0;
    if (is_best)
        sequencer->best = metric;
    sequencer->validated_step = sequencer->step;
    sequencer->policy_wants_save =
        sequencer->policy == SAVE_ALL || (sequencer->policy == SAVE_BEST && is_best);
}

void dettrain_sequencer_saved(struct dettrain_sequencer *sequencer)
{
    sequencer->saved_step = sequencer->step;
}

void dettrain_sequencer_stop(struct dettrain_sequencer *sequencer)
{
    sequencer->stopping = true;
}

char *dettrain_sequencer_note(const struct dettrain_sequencer *sequencer)
{
    json_auto_t *state =
        json_pack("{sI so}", "validated_step", (json_int_t)sequencer->validated_step, "best",
                  json_from_double(sequencer->best));
    char *note = state ? json_to_text(state, 0) : NULL;
    if (!note)
        dettrain_set_error("out of memory");
    return note;
}

int dettrain_sequencer_resume(struct dettrain_sequencer *sequencer, int64_t step, const char *note)
{
    json_auto_t *state = note ? json_loads(note, 0, NULL) : NULL;
    if (step < 0 || step > STEPS_MAX || !json_is_integer(json_at(state, "validated_step")))
        return dettrain_set_error("the save at step %" PRId64 " has no sequencer's note", step);
    sequencer->step = sequencer->saved_step = step;
    sequencer->validated_step = json_int64_at(state, "validated_step");
    sequencer->best = json_double_at(state, "best");
    return 0;
}
