#include "world.h"

#include "faults.h"
#include "leader.h"
#include "promises.h"

#include <math.h>
#include <utlist.h>

/* Once faults have ended, a job gets this many timeouts, beyond thrice the experiment's length. */
enum { TIMEOUTS_TO_RECOVER = 20 };

static struct world {
    struct agent *agents;
    int hosts;
    double started_s;
    bool excused;
} world;

struct agent *world_agents(void)
{
    return world.agents;
}

void world_add_guest(void)
{
    struct agent *guest = agent_create(world.hosts++, true);
    LL_APPEND(world.agents, guest);
    uplink_lose(guest->uplink);
}

void world_excuse_job(void)
{
    world.excused = true;
}

static void start_job(void)
{
    trace(NULL, "a job starts");
    world = (struct world){.hosts = world.hosts + scenario.nodes, .started_s = now_s()};
    for (int i = 1; i <= scenario.nodes; i++) {
        struct agent *agent = agent_create(world.hosts - i, false);
        LL_PREPEND(world.agents, agent);
    }
    takeover_open(world.agents);
}

static void run_job(void)
{
    double patience_s = 3 * scenario_length_s() + TIMEOUTS_TO_RECOVER * scenario.timeout_s;
    start_job();
    for (const struct agent *agent = world.agents; agent; agent = agent->next)
        while (!agent->host.dead)
            REQUIRE(engine_step() && now_s() < fmax(faults_end_s(), world.started_s) + patience_s,
                    "the job makes no progress");
    REQUIRE(world.excused || history_acknowledged()->phase == PHASE_COMPLETED,
            "the job ends early for no reason");
}

void world_run(uint32_t seed, const struct settings *settings, bool traced)
{
    engine_begin(seed, traced);
    scenario_choose(settings);
    net_begin();
    disk_begin();
    history_begin();
    attempts_begin();
    promises_begin();
    faults_begin();
    world.hosts = 0;
    do
        run_job();
    while (history_acknowledged()->phase != PHASE_COMPLETED);

    const struct run_state *state = history_acknowledged();
    REQUIRE(state->trial_count >= scenario.trials, "the run completes with too few trials");
    for (int id = 1; id <= state->trial_count; id++) {
        REQUIRE(state_trial(state, id)->phase == PHASE_COMPLETED,
                "the run completes without trial %d", id);
        promises_check_checkpoints(id);
    }
    /* The lanes of the dead unwind. */
    while (engine_step())
        continue;
    engine_end();
}
