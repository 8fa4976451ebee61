/* The simulator in tests/sim drives the controller as a whole. */
#include "suite.h"

#include "control/state.h"
#include "util/json.h"

static struct run_state *replay(const json_t *journal)
{
    struct run_state *state = state_create();
    JSON_EACH(record, journal)
        ck_assert_int_eq(state_apply(state, record, NULL), 0);
    return state;
}

START_TEST(later_attempts_supersede_the_steps_after_their_origin)
{
    json_auto_t *journal = json_pack("[{ss}]", "type", "trial_created");
    static const int origins[] = {0, 500, 400, 900};
    for (int i = 0; i < 4; i++)
        json_array_append_new(journal, json_pack("{ss si si so?}", "type", "attempt_started",
                                                 "trial", 1, "attempt", i + 1, "from_step",
                                                 i ? json_integer(origins[i]) : NULL));
    struct run_state *state = replay(journal);
    static const int64_t kept[] = {400, 400, 900, INT64_MAX};
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(trial_kept_through(state_trial(state, 1), i + 1), kept[i]);
    state_destroy(state);
}
END_TEST

void add_tests(TCase *tests)
{

    tcase_add_test(tests, later_attempts_supersede_the_steps_after_their_origin);
}
