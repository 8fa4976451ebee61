/* The pool has a berth for each worker that this agent has run at once. A worker that starts cold
 * is offered the chance to leave a paused process there, for the next one on its slot. */
#include "agent/warm.h"

#include "agent/paused.h"
#include "cluster/address.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <utlist.h>

static const char OFFER_VARIABLE[] = "DETTRAIN_WARM";

struct berth {
    json_t *slot;
    int local_rank;
    struct paused *paused; /* or NULL */
    struct worker *user;   /* NULL while free */
    int64_t last_use;

    /* While a fork is awaited: what a cold start would need instead. All of it is ours. */
    struct keeper_spec spec;
    struct keeper *keeper;
    int keeper_fd;

    struct berth *prev, *next;
};

struct warm_pool {
    struct berth *berths;
    int64_t uses;
    int most_workers;
    int ending; /* paused processes that are not yet gone */
    bool not_ahead;
    json_t *reasons_given;
    struct watch *progress;
};

/* The socket stays bound, so that nobody else is given the port, yet lets rank 0 listen on it. */
static int choose_master(struct group *group, struct error *err)
{
    int port;
    if ((group->port_fd = address_bind_any(&port, err)) < 0)
        return -1;
    setsockopt(group->port_fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    group->master = json_pack("{ss si}", "address",
                              group->node_count > 1 ? json_text_at(group->agent->welcome, "address")
                                                    : "127.0.0.1",
                              "port", port);
    return 0;
}

void warm_prepare(struct group *group)
{
    struct error err;
    if (group->workers[0].rank == 0 && choose_master(group, &err) < 0)
        group_fail(group, err.text);
    else
        group_prepared(group);
}

static const char *word_at(const json_t *argv, size_t index)
{
    const char *word = json_string_value(json_array_get(argv, index));
    return word ? word : "";
}

/* Python with a script or a module, and no option that keeps it from loading sitecustomize. */
static bool can_pause(const json_t *argv)
{
    const char *program = word_at(argv, 0);
    const char *slash = strrchr(program, '/');
    if (fnmatch("python*([0-9.])", slash ? slash + 1 : program, FNM_EXTMATCH) != 0)
        return false;
    for (size_t i = 1;; i++) {
        const char *word = word_at(argv, i);
        if (word[0] != '-' || fnmatch("-*([uOBPsbq])m*", word, FNM_EXTMATCH) == 0)
            return word[0];
        if (word[1] == 'W' || word[1] == 'X')
            i += !word[2];
        else if (fnmatch("-+([uOBPsbq])", word, FNM_EXTMATCH) != 0)
            return false;
    }
}

static bool mentions_python(const json_t *argv)
{
    JSON_EACH(word, argv)
        if (strstr(json_string_value(word), "python"))
            return true;
    return false;
}

static bool may_start_again(const struct experiment *experiment)
{
    return experiment->max_restarts > 0 || strcmp(experiment->searcher.name, "single") != 0;
}

/* Once for each reason. One that every node has is left to the first. */
static void say_why_cold(const struct worker *worker, const char *reason, bool peculiar)
{
    const struct group *group = worker->group;
    json_t *given = group->agent->warm->reasons_given;
    if (group->ending || json_object_get(given, reason) ||
        (!peculiar && json_int_at(group->start, "agent_index") > 0))
        return;
    json_object_set_new_nocheck(given, reason, json_true());
    say("rank %d of trial %d starts cold: %s", worker->rank, group->trial, reason);
}

static void on_paused_gone(void *context)
{
    struct agent *agent = context;
    agent->warm->ending--;
    if (agent->finishing)
        watch_after(agent->warm->progress, 0);
}

static void vacate(struct agent *agent, struct berth *berth)
{
    if (!berth->paused)
        return;
    agent->warm->ending++;
    paused_end(berth->paused, on_paused_gone, agent);
    berth->paused = NULL;
}

static void remove_berth(struct agent *agent, struct berth *berth)
{
    vacate(agent, berth);
    DL_DELETE(agent->warm->berths, berth);
    json_decref(berth->slot);
    free(berth);
}

static struct warm_pool *pool_of(struct agent *agent)
{
    if (!agent->warm) {
        agent->warm = xcalloc(1, sizeof *agent->warm);
        agent->warm->reasons_given = json_object();
        agent->warm->progress = watch_timer(agent_on_progress, agent);
    }
    int workers = 0;
    for (const struct group *group = agent->groups; group; group = group->next)
        workers += group->worker_count;
    if (workers > agent->warm->most_workers)
        agent->warm->most_workers = workers;
    return agent->warm;
}

static struct berth *take_berth(struct warm_pool *pool, struct worker *worker)
{
    struct berth *found = NULL;
    struct berth *oldest = NULL;
    int count = 0;
    for (struct berth *berth = pool->berths; berth; berth = berth->next, count++) {
        if (berth->user)
            continue;
        if (!oldest || berth->last_use < oldest->last_use)
            oldest = berth;
        if (berth->local_rank == worker->local_rank && json_equal(berth->slot, worker->slot))
            found = berth;
    }
    if (!found) {
        if (oldest && count >= pool->most_workers)
            remove_berth(worker->group->agent, oldest);
        found = xcalloc(1, sizeof *found);
        found->slot = json_deep_copy(worker->slot);
        found->local_rank = worker->local_rank;
        DL_APPEND(pool->berths, found);
    }
    found->user = worker;
    found->last_use = ++pool->uses;
    return found;
}

/* Replaces whatever is in the berth, and returns `spec` with the offer added. The caller releases
 * its env and extra_fd. Without a socket to spare, there is no offer. */
static struct keeper_spec with_offer(struct berth *berth, const struct keeper_spec *spec)
{
    const struct group *group = berth->user->group;
    struct warm_pool *pool = group->agent->warm;
    const struct paused_refusal *refusal = berth->paused ? paused_refusal(berth->paused) : NULL;
    if (refusal) {
        pool->not_ahead |= refusal->not_ahead;
        say_why_cold(berth->user, refusal->reason, refusal->died);
    }
    vacate(group->agent, berth);

    struct keeper_spec offering = *spec;
    json_t *env = json_copy((json_t *)spec->env);
    offering.env = env;
    if ((berth->paused = paused_create(&offering.extra_fd, NULL))) {
        int neighbours = (int)json_array_size(group->local_slots);
        AUTO_FREE char *offer =
            xformat("%d:%d:%s", neighbours > pool->most_workers ? neighbours : pool->most_workers,
                    !pool->not_ahead, word_at(spec->argv, 0));
        json_object_set_new(env, OFFER_VARIABLE, json_string_nocheck(offer));
    }
    return offering;
}

static void on_answer(void *context)
{
    struct berth *berth = context;
    if (paused_refusal(berth->paused)) {
        struct keeper_spec spec = with_offer(berth, &berth->spec);
        struct error err;
        if (keeper_spawn(berth->keeper, &spec, berth->keeper_fd, &err) < 0)
            group_fail(berth->user->group, err.text);
        json_decref((json_t *)spec.env);
        release_descriptor(&spec.extra_fd);
    }
    json_decref((json_t *)berth->spec.argv);
    json_decref((json_t *)berth->spec.env);
    for (size_t i = 0; i < COUNT_OF(berth->spec.stdio); i++)
        release_descriptor(&berth->spec.stdio[i]);
    release_descriptor(&berth->keeper_fd);
}

static struct keeper *start_fork(struct berth *berth, const struct keeper_spec *spec,
                                 struct error *err)
{
    if (!(berth->keeper = keeper_create(spec, &berth->keeper_fd, err)))
        return NULL;
    berth->spec = *spec;
    json_incref((json_t *)spec->argv);
    json_incref((json_t *)spec->env);
    for (size_t i = 0; i < COUNT_OF(spec->stdio); i++)
        berth->spec.stdio[i] = spec->stdio[i] < 0 ? -1 : fcntl(spec->stdio[i], F_DUPFD_CLOEXEC, 0);
    paused_fork(berth->paused, spec, berth->keeper_fd, on_answer, berth);
    return berth->keeper;
}

struct keeper *warm_start(struct worker *worker, const struct keeper_spec *spec, struct error *err)
{
    struct agent *agent = worker->group->agent;
    if (!json_true_at(agent->experiment->config, "warm_start") ||
        !may_start_again(agent->experiment))
        return keeper_start(spec, err);
    struct warm_pool *pool = pool_of(agent);
    if (!can_pause(spec->argv)) {
        if (worker->group->attempt > 1 && mentions_python(spec->argv))
            say_why_cold(worker, "only a plain `python SCRIPT` or `python -m MODULE` can be paused",
                         false);
        return keeper_start(spec, err);
    }
    struct berth *berth = take_berth(pool, worker);
    if (berth->paused && !paused_refusal(berth->paused))
        return start_fork(berth, spec, err);

    struct keeper_spec offering = with_offer(berth, spec);
    struct keeper *keeper = keeper_start(&offering, err);
    json_decref((json_t *)offering.env);
    release_descriptor(&offering.extra_fd);
    return keeper;
}

static void remove_free_berths(struct agent *agent)
{
    struct berth *berth;
    struct berth *next;
    DL_FOREACH_SAFE(agent->warm->berths, berth, next)
        if (!berth->user)
            remove_berth(agent, berth);
}

void warm_release(struct group *group)
{
    release_descriptor(&group->port_fd);
    struct agent *agent = group->agent;
    if (!agent->warm)
        return;
    for (struct berth *berth = agent->warm->berths; berth; berth = berth->next)
        if (berth->user && berth->user->group == group)
            berth->user = NULL;
    if (agent->finishing)
        remove_free_berths(agent);
}

void warm_stop(struct agent *agent)
{
    if (agent->warm)
        remove_free_berths(agent);
}

bool warm_is_gone(const struct agent *agent)
{
    return !agent->warm || (!agent->warm->berths && agent->warm->ending == 0);
}

void warm_destroy(struct agent *agent)
{
    if (!agent->warm)
        return;
    json_decref(agent->warm->reasons_given);
    watch_destroy(agent->warm->progress);
    free(agent->warm);
    agent->warm = NULL;
}
