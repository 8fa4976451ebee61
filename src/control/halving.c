/* Asynchronous successive halving, in one bracket or several. A trial goes on from a rung if it is
 * among the best 1/divisor there: at once or never, or with stop_once: false, whenever it comes to
 * be. */
#include "control/searcher.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <string.h>

struct entry {
    double loss;
    int trial;
};

struct rung {
    struct entry *entries; /* best first; among equals, the older trial */
    int count;
};

struct ladder {
    const struct bracket *bracket;
    struct rung rungs[RUNGS_MAX];
    int valid_trials;
};

static bool promotes(const struct controller *controller)
{
    const json_t *stop_once = json_at(controller->experiment->config, "searcher.stop_once");
    return json_is_false(stop_once);
}

/* NULL for a trial of a bracket that a changed config no longer has. */
static struct ladder *ladder_of(const struct controller *controller, const struct trial *trial)
{
    struct ladder *ladders = controller->search.index;
    for (int i = 0; i < controller->search.plan.bracket_count; i++)
        if (ladders[i].bracket->rung_count == json_int_at(trial->standing, "rungs"))
            return &ladders[i];
    return NULL;
}

static int rungs_reached(const struct trial *trial)
{
    return (int)json_array_size(json_at(trial->standing, "scores"));
}

static int place_in(const struct rung *rung, struct entry entry)
{
    int low = 0;
    for (int high = rung->count; low < high;) {
        struct entry other = rung->entries[(low + high) / 2];
        if (other.loss < entry.loss || (other.loss == entry.loss && other.trial < entry.trial))
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    }
    return low;
}

static struct entry entry_of(const struct controller *controller, const struct trial *trial,
                             int rung)
{
    const json_t *score = json_array_get(json_at(trial->standing, "scores"), (size_t)rung);
    return (struct entry){search_loss(controller, json_to_double(score)), trial->id};
}

static void insert(struct rung *rung, struct entry entry)
{
    int place = place_in(rung, entry);
    rung->entries = xgrow(rung->entries, (size_t)rung->count, sizeof entry);
    memmove(rung->entries + place + 1, rung->entries + place,
            (size_t)(rung->count++ - place) * sizeof entry);
    rung->entries[place] = entry;
}

static void withdraw(struct rung *rung, struct entry entry)
{
    int place = place_in(rung, entry);
    memmove(rung->entries + place, rung->entries + place + 1,
            (size_t)(--rung->count - place) * sizeof entry);
}

/* A trial that fails for good counts as the worst at the rung that it was heading for. */
static void enter_if_failed(struct ladder *ladder, const struct trial *trial)
{
    if (ladder && trial->phase == PHASE_FAILED &&
        rungs_reached(trial) < ladder->bracket->rung_count)
        insert(&ladder->rungs[rungs_reached(trial)], (struct entry){INFINITY, trial->id});
}

static void open_ladders(struct controller *controller)
{
    const struct search_plan *plan = &controller->search.plan;
    struct ladder *ladders = controller->search.index =
        xcalloc((size_t)plan->bracket_count, sizeof *ladders);
    for (int i = 0; i < plan->bracket_count; i++)
        ladders[i].bracket = &plan->brackets[i];
    for (int i = 0; i < controller->state->trial_count; i++) {
        const struct trial *trial = controller->state->trials[i];
        struct ladder *ladder = trial->phase == PHASE_INVALID ? NULL : ladder_of(controller, trial);
        for (int rung = 0; ladder && rung < rungs_reached(trial); rung++)
            insert(&ladder->rungs[rung], entry_of(controller, trial, rung));
        enter_if_failed(ladder, trial);
        if (ladder)
            ladder->valid_trials++;
    }
}

static void close_ladders(struct controller *controller)
{
    struct ladder *ladders = controller->search.index;
    for (int i = 0; i < controller->search.plan.bracket_count * RUNGS_MAX; i++)
        free(ladders[i / RUNGS_MAX].rungs[i % RUNGS_MAX].entries);
    free(ladders);
}

static void enter(struct controller *controller, struct ladder *ladder, struct trial *trial,
                  bool stops)
{
    int rung = rungs_reached(trial);
    search_score(controller, trial, stops ? json_pack("{sb}", "stopped", true) : json_object());
    insert(&ladder->rungs[rung], entry_of(controller, trial, rung));
}

static int64_t pause_at(const struct controller *controller, const struct trial *trial)
{
    const struct ladder *ladder = promotes(controller) ? ladder_of(controller, trial) : NULL;
    int level = json_int_at(trial->standing, "level");
    return ladder && level + 1 < ladder->bracket->rung_count ? ladder->bracket->rungs[level] : 0;
}

static void on_report(struct controller *controller, struct job *job, int64_t time)
{
    struct trial *trial = job->trial;
    struct ladder *ladder = ladder_of(controller, trial);
    if (!ladder)
        return;
    const struct bracket *bracket = ladder->bracket;
    int top = bracket->rung_count - 1;
    int last = promotes(controller) ? json_int_at(trial->standing, "level") : top;
    for (int rung; (rung = rungs_reached(trial)) <= last && time >= bracket->rungs[rung];) {
        double loss = search_loss(controller, state_score(controller->state, trial));
        int better = place_in(&ladder->rungs[rung], (struct entry){loss, 0});
        int kept =
            (int)fmax(1, floor((ladder->rungs[rung].count + 1) / controller->search.plan.divisor));
        bool loses = rung < top && (loss == INFINITY || (!promotes(controller) && better >= kept));
        enter(controller, ladder, trial, loses);
        if (loses) {
            search_halt(controller, job, time, 0);
            return;
        }
    }
    if (time < bracket->rungs[last])
        return;
    if (last == top && (trial->uses_library || time > bracket->rungs[top]))
        search_judge(controller, trial, json_pack("{sb}", "stopped", true));
    search_halt(controller, job, time, bracket->rungs[last]);
}

static void on_trial_end(struct controller *controller, struct trial *trial)
{
    struct ladder *ladder = ladder_of(controller, trial);
    enter_if_failed(ladder, trial);
    if (!ladder || trial->phase != PHASE_INVALID)
        return;
    ladder->valid_trials--;
    for (int rung = 0; rung < rungs_reached(trial); rung++)
        withdraw(&ladder->rungs[rung], entry_of(controller, trial, rung));
}

static struct trial *find_promotable(const struct controller *controller,
                                     const struct ladder *ladder)
{
    for (int rung = ladder->bracket->rung_count - 2; rung >= 0 && promotes(controller); rung--) {
        int deserving = (int)floor(ladder->rungs[rung].count / controller->search.plan.divisor);
        for (int i = 0; i < deserving; i++) {
            struct trial *trial =
                state_trial(controller->state, ladder->rungs[rung].entries[i].trial);
            if (trial->phase == PHASE_PAUSED && json_int_at(trial->standing, "level") == rung)
                return trial;
        }
    }
    return NULL;
}

static bool is_full(const struct controller *controller, const struct ladder *ladder)
{
    int active = 0;
    for (const struct job *job = controller->jobs; job && ladder->bracket->concurrency;
         job = job->hh.next)
        active += job->ending == PHASE_PENDING && ladder_of(controller, job->trial) == ladder;
    return ladder->bracket->concurrency && active >= ladder->bracket->concurrency;
}

static double share_started(const struct ladder *ladder)
{
    return (double)ladder->valid_trials / ladder->bracket->trials;
}

static bool step(struct controller *controller)
{
    struct ladder *ladders = controller->search.index;
    struct ladder *furthest_behind = NULL;
    for (struct ladder *ladder = ladders; ladder < ladders + controller->search.plan.bracket_count;
         ladder++) {
        if (is_full(controller, ladder))
            continue;
        struct trial *promoted = find_promotable(controller, ladder);
        if (promoted) {
            search_resume(controller, promoted);
            return true;
        }
        if (share_started(ladder) < (furthest_behind ? share_started(furthest_behind) : 1))
            furthest_behind = ladder;
    }
    if (!furthest_behind)
        return false;
    furthest_behind->valid_trials++;
    search_create(controller, search_sample(controller),
                  json_pack("{si}", "rungs", furthest_behind->bracket->rung_count), 0);
    return true;
}

#define HALVING(its_name)                                                                          \
    {                                                                                              \
        its_name, step, open_ladders, close_ladders, on_report, on_trial_end, pause_at             \
    }

const struct searcher SEARCHER_HALVING = HALVING("async_halving");
const struct searcher SEARCHER_ADAPTIVE = HALVING("adaptive_asha");
