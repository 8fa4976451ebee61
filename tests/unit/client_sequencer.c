#include "suite.h"

#include "util/alloc.h"

#include <dettrain/sequencer.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

/* An epoch is 4 batches, the last of 1 record. */
static const struct dettrain_course course = {.records = 10, .global_batch_size = 3};

/* `members` are those of a JSON object, with ' for ". */
static struct dettrain_sequencer *create(const char *members, struct dettrain_course with)
{
    AUTO_FREE char *text = xformat("{%s}", members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_auto_t *config = json_loads(text, 0, NULL);
    ck_assert_ptr_nonnull(config);
    return dettrain_sequencer_create((const struct dettrain_value *)config, &with);
}

/* A trial that may be run again and again. Its log has T, V, C, or K for a save that is kept, each
 * with its step. */
struct trial {
    const double *metrics; /* by step; NULL for ones that always improve */
    int64_t stop_at;
    char *log, *note;
    int64_t saved_step;
};

static void do_workload(struct dettrain_sequencer *sequencer, struct trial *trial,
                        struct dettrain_workload next)
{
    char letter = next.save_flags & DETTRAIN_SAVE_KEEP ? 'K' : 'C';
    int64_t step = next.step;
    if (next.kind == DETTRAIN_TRAIN) {
        letter = 'T';
        step = step < trial->stop_at && trial->stop_at < next.until ? trial->stop_at : next.until;
        dettrain_sequencer_trained(sequencer, step);
        if (step == trial->stop_at)
            dettrain_sequencer_stop(sequencer);
    } else if (next.kind == DETTRAIN_VALIDATE) {
        letter = 'V';
        dettrain_sequencer_validated(sequencer,
                                     trial->metrics ? trial->metrics[step] : -(double)step);
    } else {
        free(trial->note);
        trial->note = dettrain_sequencer_note(sequencer);
        trial->saved_step = step;
        dettrain_sequencer_saved(sequencer);
    }
    xappend(&trial->log, "%s%c%d", *trial->log ? " " : "", letter, (int)step);
}

static const char *run(struct trial *trial, const char *config, struct dettrain_course with)
{
    struct dettrain_sequencer *sequencer = create(config, with);
    ck_assert_msg(sequencer, "%s", dettrain_error());
    if (trial->note)
        ck_assert_int_eq(dettrain_sequencer_resume(sequencer, trial->saved_step, trial->note), 0);
    free(trial->log);
    trial->log = xstrdup("");
    struct dettrain_workload next;
    while ((next = dettrain_sequencer_next(sequencer)).kind != DETTRAIN_TERMINATE)
        do_workload(sequencer, trial, next);
    dettrain_sequencer_destroy(sequencer);
    return trial->log;
}

#define LENGTH(length) "'searcher': {'max_length': " length "}"
#define VALIDATE_EVERY(batches) ", 'min_validation_period': {'batches': " #batches "}"

static const struct {
    const char *config, *log;
} schedules[] = {
    {LENGTH("{'batches': 250}"), "T100 T200 T250 V250 K250"},
    {LENGTH("5"), "T5 V5 K5"},
    {LENGTH("8") VALIDATE_EVERY(4) ", 'scheduling_unit': 3, 'perform_initial_validation': true",
     "V0 T3 T4 V4 K4 T6 T8 V8 K8"},
    {LENGTH("{'epochs': 2}") ", 'min_checkpoint_period': {'epochs': 1}", "T4 C4 T8 V8 K8"},
    {LENGTH("{'records': 20}") ", 'min_checkpoint_period': {'records': 7}", "T3 C3 T6 C6 T8 V8 K8"},
    {LENGTH("{'records': 11}") ", 'min_validation_period': {'epochs': 0}", "T5 V5 K5"},
    {LENGTH("{'epochs': 2}") ", 'records_per_epoch': 6", "T4 V4 K4"},
    {LENGTH("6") VALIDATE_EVERY(2) ", 'checkpoint_policy': 'none', 'min_checkpoint_period': 4",
     "T2 V2 T4 V4 C4 T6 V6 K6"},
};

START_TEST(follows_the_config)
{
    static struct trial trial;
    ck_assert_str_eq(run(&trial, schedules[_i].config, course), schedules[_i].log);
}
END_TEST

static const struct {
    const char *config, *log;
} policies[] = {
    {LENGTH("6"), "T1 V1 T2 V2 K2 T3 V3 T4 V4 K4 T5 V5 T6 V6 K6"},
    {"'searcher': {'max_length': 6, 'smaller_is_better': false}",
     "T1 V1 T2 V2 K2 T3 V3 T4 V4 T5 V5 K5 T6 V6 K6"},
    {LENGTH("3") ", 'checkpoint_policy': 'all', 'perform_initial_validation': true",
     "V0 T1 V1 K1 T2 V2 K2 T3 V3 K3"},
    {LENGTH("3") ", 'perform_initial_validation': true", "V0 T1 V1 T2 V2 K2 T3 V3 K3"},
};

START_TEST(saves_as_the_policy_says)
{
    static const double metrics[] = {0, NAN, 5, 5, 4, 6, 6};
    static struct trial trial = {.metrics = metrics};
    AUTO_FREE char *config = xformat("%s" VALIDATE_EVERY(1), policies[_i].config);
    ck_assert_str_eq(run(&trial, config, course), policies[_i].log);
}
END_TEST

START_TEST(a_stop_saves_and_the_schedule_goes_on)
{
    static struct trial trial;
    const char *config = LENGTH("9") VALIDATE_EVERY(4);
    trial.stop_at = 3;
    ck_assert_str_eq(run(&trial, config, course), "T3 K3");
    trial.stop_at = 8;
    ck_assert_str_eq(run(&trial, config, course), "T4 V4 K4 T8 K8");
    trial.stop_at = 9;
    ck_assert_str_eq(run(&trial, config, course), "V8 T9 K9");
    ck_assert_str_eq(run(&trial, config, course), "V9");
}
END_TEST

START_TEST(a_completed_trial_goes_on_with_its_best)
{
    static const double metrics[] = {0, 0.1 + 0.2, 0.1 + 0.2, 0.3, 9};
    static struct trial trial = {.metrics = metrics};
    ck_assert_str_eq(run(&trial, LENGTH("1"), course), "T1 V1 K1");
    ck_assert_str_eq(run(&trial, LENGTH("1"), course), "");
    ck_assert_str_eq(run(&trial, LENGTH("4") VALIDATE_EVERY(1), course), "T2 V2 T3 V3 K3 T4 V4 K4");
    ck_assert_str_eq(run(&trial, LENGTH("2"), course), "");
}
END_TEST

START_TEST(the_model_may_give_the_length)
{
    static struct trial trial;
    struct dettrain_course with = course;
    with.default_epochs = 3;
    ck_assert_str_eq(run(&trial, LENGTH("null"), with), "T12 V12 K12");
}
END_TEST

START_TEST(a_test_is_one_round)
{
    static struct trial trial;
    const char *config = LENGTH("900") ", 'perform_initial_validation': true";
    ck_assert_str_eq(run(&trial, config, (struct dettrain_course){.test = true}), "T1 V1 K1");
}
END_TEST

START_TEST(impossible_settings_are_named)
{
    static const struct {
        const char *config;
        int64_t records, batch_size;
        const char *message;
    } cases[] = {
        {"", 10, 3, "searcher.max_length must say how long"},
        {LENGTH("{'batches': -1}"), 10, 3, "searcher.max_length.batches must be between"},
        {LENGTH("{'days': 1}"), 10, 3, "searcher.max_length must be"},
        {LENGTH("{'epochs': 1}"), 0, 3, "needs records_per_epoch"},
        {LENGTH("{'records': 1}"), 10, 0, "needs global_batch_size"},
        {LENGTH("{'epochs': 9000000000000000}"), 10, 1, "max_length is more than"},
        {LENGTH("1") ", 'scheduling_unit': 0", 10, 3, "scheduling_unit must be between 1"},
        {LENGTH("1") ", 'checkpoint_policy': 'some'", 10, 3, "best, all or none, not some"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct dettrain_course with = {cases[i].records, cases[i].batch_size, 0, false};
        ck_assert_ptr_null(create(cases[i].config, with));
        ck_assert_msg(strstr(dettrain_error(), cases[i].message), "%s", dettrain_error());
    }
}
END_TEST

START_TEST(a_foreign_note_is_refused)
{
    struct dettrain_sequencer *sequencer = create(LENGTH("9"), course);
    ck_assert_int_eq(dettrain_sequencer_resume(sequencer, 3, NULL), -1);
    ck_assert_int_eq(dettrain_sequencer_resume(sequencer, 3, "{\"epoch\": 1}"), -1);
    ck_assert_int_eq(dettrain_sequencer_next(sequencer).step, 0);
    dettrain_sequencer_destroy(sequencer);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, follows_the_config, 0, COUNT_OF(schedules));
    tcase_add_loop_test(tests, saves_as_the_policy_says, 0, COUNT_OF(policies));
    tcase_add_test(tests, a_stop_saves_and_the_schedule_goes_on);
    tcase_add_test(tests, a_completed_trial_goes_on_with_its_best);
    tcase_add_test(tests, the_model_may_give_the_length);
    tcase_add_test(tests, a_test_is_one_round);
    tcase_add_test(tests, impossible_settings_are_named);
    tcase_add_test(tests, a_foreign_note_is_refused);
}
