/* Drives the controller with model agents that answer in a seeded random order. */
#include "suite.h"

#include "control/controller.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/twister.h"

enum { AGENTS = 3, STEPS = 12, KEEP_EVERY = 5, SEEDS = 300 };

struct model_agent {
    json_t *inbox, *outbox;
    json_t *held; /* save numbers as text, to steps */
    int attempt, step, saves;
    bool running;
};

struct world {
    struct twister random;
    struct experiment *experiment;
    struct run_state *state;
    struct controller *controller;
    json_t *journal;
    json_t *chores;  /* commits that the leader's storage has yet to do */
    json_t *storage; /* checkpoint names */
    struct model_agent agents[AGENTS];
    double now_s;
    int faults_left;
    bool ended;
};

static bool chance(struct world *world, int one_in)
{
    return twister_up_to(&world->random, (uint64_t)one_in - 1) == 0;
}

static bool fault(struct world *world, int one_in)
{
    return world->faults_left > 0 && chance(world, one_in) && world->faults_left--;
}

static void submit(struct world *world, json_t *event)
{
    json_auto_t *owned = event;
    json_auto_t *commands = json_array();
    controller_handle(world->controller, owned, world->now_s, world->journal, commands);
    JSON_EACH(command, commands) {
        if (json_at(command, "to"))
            json_array_append(world->agents[json_int_at(command, "to")].inbox, command);
        else if (json_text_is(command, "type", "commit"))
            json_array_append(world->chores, command);
        else if (json_text_is(command, "type", "remove"))
            ck_assert_int_eq(json_object_del(world->storage, json_text_at(command, "name")), 0);
        world->ended |= json_text_is(command, "type", "end");
    }
}

static void tell(struct world *world, struct model_agent *agent, const char *type, json_t *fields)
{
    json_t *event = json_pack("{ss si si si}", "type", type, "trial", 1, "attempt", agent->attempt,
                              "agent", (int)(agent - world->agents));
    json_object_update_new(event, fields);
    json_array_append_new(agent->outbox, event);
}

static void end_group(struct world *world, struct model_agent *agent)
{
    if (agent->running)
        tell(world, agent, "group_ended", json_pack("{si}", "step", agent->step));
    agent->running = false;
}

static int held_step(const struct model_agent *agent, int64_t save)
{
    AUTO_FREE char *key = xformat("%lld", (long long)save);
    ck_assert_msg(json_object_get(agent->held, key), "save %s is needed but was dropped", key);
    return json_int_at(agent->held, key);
}

static void start(struct world *world, struct model_agent *agent, const json_t *command)
{
    ck_assert(!agent->running);
    agent->running = true;
    agent->attempt = json_int_at(command, "attempt");
    agent->step = json_int_at(command, "origin.step");
    agent->saves = 0;
    if (json_at(command, "origin.save"))
        ck_assert_int_eq(held_step(agent, json_int64_at(command, "origin.save")), agent->step);
    if (json_at(command, "origin.checkpoint"))
        ck_assert(json_object_get(world->storage, json_text_at(command, "origin.checkpoint")));
    tell(world, agent, "library_used", NULL);
}

static void hold(struct model_agent *agent, const json_t *command)
{
    const char *key;
    json_t *step;
    void *next;
    json_object_foreach_safe(agent->held, next, key, step) {
        json_int_t number = strtoll(key, NULL, 10);
        bool held = number > json_int64_at(command, "through");
        JSON_EACH(listed, json_at(command, "saves"))
            held |= json_integer_value(listed) == number;
        if (!held)
            json_object_del(agent->held, key);
    }
}

static void obey(struct world *world, struct model_agent *agent, const json_t *command)
{
    if (json_text_is(command, "type", "start")) {
        start(world, agent, command);
    } else if (json_text_is(command, "type", "hold")) {
        hold(agent, command);
    } else if (json_text_is(command, "type", "write")) {
        held_step(agent, json_int64_at(command, "save"));
        tell(world, agent, "written",
             json_pack("{sn sO ss*}", "attempt", "save", json_at(command, "save"), "error",
                       fault(world, 30) ? "disk full" : NULL));
    } else if (json_text_is(command, "type", "kill")) {
        end_group(world, agent);
    }
}

static void train(struct world *world, struct model_agent *agent)
{
    if (fault(world, 25)) {
        tell(world, agent, "worker_failed", json_pack("{ss}", "reason", "killed"));
        end_group(world, agent);
    } else if (agent->step == STEPS) {
        end_group(world, agent);
    } else {
        json_int_t number = save_number(agent->attempt, ++agent->saves);
        AUTO_FREE char *key = xformat("%lld", (long long)number);
        json_object_set_new(agent->held, key, json_integer(++agent->step));
        tell(world, agent, "saved",
             json_pack("{sI si sb}", "save", number, "step", agent->step, "keep",
                       agent->step % KEEP_EVERY == 0));
    }
}

static json_t *pop(json_t *queue)
{
    json_t *first = json_incref(json_array_get(queue, 0));
    json_array_remove(queue, 0);
    return first;
}

static void do_something(struct world *world)
{
    struct model_agent *agent = &world->agents[twister_up_to(&world->random, AGENTS - 1)];
    uint64_t action = twister_up_to(&world->random, 3);
    json_auto_t *item = pop(action == 0   ? agent->inbox
                            : action == 1 ? agent->outbox
                            : action == 2 ? world->chores
                                          : NULL);
    world->now_s += 0.05;
    if (world->now_s >= controller_wake_time(world->controller))
        submit(world, json_pack("{ss}", "type", "wake"));
    if (action == 0 && item) {
        obey(world, agent, item);
    } else if (action == 1 && item) {
        submit(world, json_incref(item));
    } else if (action == 2 && item) {
        json_object_set_new(world->storage, json_text_at(item, "name"), json_true());
        submit(world, json_pack("{ss si sO}", "type", "committed", "trial", 1, "save",
                                json_at(item, "save")));
    } else if (action == 3 && agent->running) {
        train(world, agent);
    }
}

static struct run_state *replay(const json_t *journal, size_t count)
{
    struct run_state *state = state_create();
    for (size_t i = 0; i < count; i++)
        ck_assert_int_eq(state_apply(state, json_array_get(journal, i), NULL), 0);
    return state;
}

/* One start of the job, from what the journal holds, until it ends or `turns` are used up. */
static void run_job(struct world *world, int turns)
{
    world->state = replay(world->journal, json_array_size(world->journal));
    world->controller = controller_create(world->state, world->experiment);
    world->chores = json_array();
    world->ended = false;
    json_t *records = json_array();
    for (int i = 0; i < AGENTS; i++) {
        world->agents[i] =
            (struct model_agent){json_array(), json_array(), json_object(), .step = 0};
        json_array_append_new(records, json_pack("{ss si s[{}]}", "host", "h", "node", i, "slots"));
    }
    submit(world, json_pack("{ss si}", "type", "open", "seed", 1));
    submit(world, json_pack("{ss so}", "type", "agents", "agents", records));
    while (!world->ended && turns-- > 0)
        do_something(world);

    for (int i = 0; i < AGENTS; i++) {
        json_decref(world->agents[i].inbox);
        json_decref(world->agents[i].outbox);
        json_decref(world->agents[i].held);
    }
    json_decref(world->chores);
    controller_destroy(world->controller);
}

static void check_snapshots_equal_replays(const json_t *journal, size_t at,
                                          const struct run_state *live)
{
    struct run_state *early = replay(journal, at);
    json_auto_t *resumed =
        json_pack("[{ss so}]", "type", "snapshot", "state", state_snapshot(early));
    for (size_t i = at; i < json_array_size(journal); i++)
        json_array_append(resumed, json_array_get(journal, i));
    struct run_state *late = replay(resumed, json_array_size(resumed));
    json_auto_t *expected = state_snapshot(live);
    json_auto_t *actual = state_snapshot(late);
    ck_assert(json_equal(expected, actual));
    state_destroy(early);
    state_destroy(late);
}

static void check_outcome(const struct world *world)
{
    ck_assert(world->ended);
    ck_assert_int_eq(world->state->phase, PHASE_COMPLETED);
    const struct trial *trial = state_trial(world->state, 1);
    ck_assert_int_eq(json_int_at(trial_latest_checkpoint(trial), "step"), STEPS);
    ck_assert(
        json_object_get(world->storage, json_text_at(trial_latest_checkpoint(trial), "name")));
    int kept = 0;
    JSON_EACH(record, world->journal)
        if (json_text_is(record, "type", "checkpoint_committed") &&
            json_int_at(record, "step") % KEEP_EVERY == 0)
            kept |= 1 << json_int_at(record, "step") / KEEP_EVERY;
    ck_assert_int_eq(kept, 1 << 1 | 1 << 2);
}

START_TEST(a_run_completes_through_failures_and_crashes)
{
    json_auto_t *config = json_pack("{ss si}", "command", "true", "max_restarts", 100);
    for (uint32_t seed = 0; seed < SEEDS; seed++) {
        struct world world = {.experiment = experiment_from_config(config, NULL),
                              .journal = json_array(),
                              .storage = json_object(),
                              .faults_left = 4};
        twister_seed(&world.random, seed, 0);
        run_job(&world, (int)twister_up_to(&world.random, 1000));
        state_destroy(world.state);
        run_job(&world, 100000);
        check_outcome(&world);
        check_snapshots_equal_replays(
            world.journal, 1 + twister_up_to(&world.random, json_array_size(world.journal) - 1),
            world.state);
        state_destroy(world.state);
        experiment_destroy(world.experiment);
        json_decref(world.journal);
        json_decref(world.storage);
    }
}
END_TEST

START_TEST(later_attempts_supersede_the_steps_after_their_origin)
{
    json_auto_t *journal = json_pack("[{ss}]", "type", "trial_created");
    static const int origins[] = {0, 500, 400, 900};
    for (int i = 0; i < 4; i++)
        json_array_append_new(journal, json_pack("{ss si si so?}", "type", "attempt_started",
                                                 "trial", 1, "attempt", i + 1, "from_step",
                                                 i ? json_integer(origins[i]) : NULL));
    struct run_state *state = replay(journal, json_array_size(journal));
    static const int64_t kept[] = {400, 400, 900, INT64_MAX};
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(trial_kept_through(state_trial(state, 1), i + 1), kept[i]);
    state_destroy(state);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_run_completes_through_failures_and_crashes);
    tcase_add_test(tests, later_attempts_supersede_the_steps_after_their_origin);
}
