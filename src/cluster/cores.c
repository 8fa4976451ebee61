#include "cluster/cores.h"

#include "util/alloc.h"
#include "util/json.h"

struct claim {
    json_t *cpus;       /* the slot's */
    const json_t *near; /* or NULL */
};

/* The slots that share one mask. */
struct pool {
    struct claim *claims;
    size_t count;
    json_t *free_cpus;
    size_t threads;
};

static void gather(struct pool *pool, const json_t *agents, const json_t *mask)
{
    JSON_EACH(agent, agents) {
        if (!json_equal(json_at(agent, "cpus"), mask))
            continue;
        JSON_EACH(slot, json_at(agent, "slots")) {
            pool->claims = xgrow(pool->claims, pool->count, sizeof *pool->claims);
            pool->claims[pool->count++] = (struct claim){
                json_at(slot, "cpus"),
                json_object_get(json_at(agent, "locality.near"), json_text_at(slot, "gpu"))};
        }
    }
}

static bool contains(const json_t *list, const json_t *wanted)
{
    JSON_EACH(item, list)
        if (json_equal(item, wanted))
            return true;
    return false;
}

/* Gives a slot free CPUs until it has `count`; only those `among` a list, unless that is NULL. */
static void fill(struct pool *pool, json_t *cpus, size_t count, const json_t *among)
{
    for (size_t i = 0; i < json_array_size(pool->free_cpus) && json_array_size(cpus) < count;) {
        json_t *cpu = json_array_get(pool->free_cpus, i);
        if (among && !contains(among, cpu)) {
            i++;
            continue;
        }
        json_array_append(cpus, cpu);
        json_array_remove(pool->free_cpus, i);
    }
}

static size_t in_whole_cores(const struct pool *pool, size_t cpus)
{
    return cpus < pool->threads ? cpus : cpus - cpus % pool->threads;
}

/* GPUs on one socket get equal parts of it, rather than the first ones all. */
static size_t near_share(const struct pool *pool, const json_t *near)
{
    size_t rivals = 0;
    for (size_t i = 0; i < pool->count; i++)
        rivals += (size_t)json_equal(pool->claims[i].near, near);
    return rivals ? json_array_size(near) / rivals : 0;
}

static void divide(struct pool *pool, size_t each)
{
    for (size_t i = 0; i < pool->count; i++) {
        const struct claim *claim = &pool->claims[i];
        size_t share = near_share(pool, claim->near);
        fill(pool, claim->cpus, share < each ? share - share % pool->threads : each, claim->near);
    }
    for (size_t i = 0; i < pool->count; i++)
        if (pool->claims[i].near)
            fill(pool, pool->claims[i].cpus, each, pool->claims[i].near);
    for (size_t i = 0; i < pool->count; i++)
        fill(pool, pool->claims[i].cpus, each, NULL);
}

static int deal_mask(const json_t *agents, const json_t *owner, int per_slot, struct error *err)
{
    json_t *mask = json_at(owner, "cpus");
    size_t total = json_array_size(mask);
    int threads = json_int_at(owner, "locality.threads");
    json_auto_t *free_cpus = json_copy(mask);
    struct pool pool = {.free_cpus = free_cpus, .threads = threads > 1 ? (size_t)threads : 1};
    gather(&pool, agents, mask);
    AUTO_FREE struct claim *claims = pool.claims;
    if (pool.count * (size_t)per_slot > total)
        return error_set(err, "resources.cpus_per_slot is %d, but %s has %zu CPUs for %zu slots",
                         per_slot, json_text_at(owner, "host"), total, pool.count);
    if (pool.count == 0 || total == 0)
        return 0;
    if (total >= pool.count)
        divide(&pool, per_slot ? (size_t)per_slot : in_whole_cores(&pool, total / pool.count));
    else
        for (size_t i = 0; i < pool.count; i++)
            json_array_append(claims[i].cpus, json_array_get(mask, i % total));
    return 0;
}

int cores_deal(const json_t *agents, int per_slot, struct error *err)
{
    json_auto_t *dealt = json_array();
    JSON_EACH(agent, agents) {
        if (!contains(dealt, json_at(agent, "cpus")) && deal_mask(agents, agent, per_slot, err) < 0)
            return -1;
        json_array_append(dealt, json_at(agent, "cpus"));
    }
    return 0;
}
