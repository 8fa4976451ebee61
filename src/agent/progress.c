#include "agent/progress.h"

#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <math.h>

enum { METRICS_SHOWN_MAX = 6, REPORTS_TO_JUDGE = 3 };
static const double BUSY_WEIGHT = 0.4, BUSY_ABOVE = 0.8, WAITING_BELOW = 0.55;
static const double LINE_GAP_FIRST_S = 1, LINE_GAP_MAX_S = 300;

struct progress {
    struct console *console;
    json_t *trials;     /* by id: the news so far, and where its rate is measured from */
    const json_t *last; /* the trial with news that no lasting line has shown */
    bool is_search;     /* then the lines are about the whole of it */
    double began_s;
    int first_ended; /* how many trials had ended by then; -1 before the first tally */
    double next_line_s, line_gap_s;
};

struct progress *progress_create(struct console *console, bool is_search)
{
    struct progress *progress = xmalloc(sizeof *progress);
    *progress = (struct progress){console,
                                  json_object(),
                                  .is_search = is_search,
                                  .began_s = clock_steady_s(),
                                  .first_ended = -1,
                                  .line_gap_s = LINE_GAP_FIRST_S};
    return progress;
}

void progress_destroy(struct progress *progress)
{
    json_decref(progress->trials);
    free(progress);
}

static void append_time_left(char **line, const json_t *trial, int64_t step, int64_t total)
{
    int64_t gained = step - json_int64_at(trial, "first_step");
    if (gained <= 0 || step >= total)
        return;
    double spent_s = clock_steady_s() - json_double_at(trial, "first_s");
    AUTO_FREE char *left = clock_span_text(spent_s / (double)gained * (double)(total - step));
    xappend(line, ", %s left", left);
}

static char *describe(const json_t *trial)
{
    int64_t step = json_int64_at(trial, "step");
    int64_t total = json_int64_at(trial, "total");
    char *line = xformat("trial %d: step %lld", json_int_at(trial, "trial"), (long long)step);
    if (total > 0)
        xappend(&line, "/%lld (%.0f%%)", (long long)total,
                floor(100.0 * (double)step / (double)total));
    append_time_left(&line, trial, step, total);
    int shown = 0;
    const char *group;
    json_t *metrics;
    json_object_foreach(json_at(trial, "metrics"), group, metrics) {
        const char *name;
        json_t *value;
        json_object_foreach(metrics, name, value)
            if (shown++ < METRICS_SHOWN_MAX)
                xappend(&line, ", %.40s %.4g", name, json_to_double(value));
    }
    return say_defuse(line, false);
}

/* Returns whether the line will last. */
static bool show(struct progress *progress, const char *line)
{
    double now_s = clock_steady_s();
    if (console_is_live(progress->console)) {
        console_show_status(progress->console, line);
        return false;
    }
    if (now_s < progress->next_line_s)
        return false;
    say("%s", line);
    progress->next_line_s = now_s + progress->line_gap_s;
    progress->line_gap_s = fmin(progress->line_gap_s * 2, LINE_GAP_MAX_S);
    return true;
}

/* A moving average of the share of the time that each rank is not waiting. */
static void note_busy(json_t *trial, json_t *shares)
{
    if (!json_at(trial, "ranks"))
        json_object_set_new(trial, "ranks", json_object());
    const char *rank;
    json_t *share;
    json_object_foreach(shares, rank, share) {
        const json_t *before = json_object_get(json_at(trial, "ranks"), rank);
        double now = json_real_value(share);
        double mean = before ? json_double_at(before, "busy") : now;
        json_object_set_new(json_at(trial, "ranks"), rank,
                            json_pack("{sf si}", "busy", mean + (now - mean) * BUSY_WEIGHT,
                                      "reports", json_int_at(before, "reports") + 1));
    }
}

/* Those that are nearly always at work while the rest mostly wait. NULL if there are none. */
static json_t *slow_ranks(const json_t *trial)
{
    json_t *slow = json_array();
    size_t waiting = 0;
    const char *rank;
    json_t *load;
    json_object_foreach(json_at(trial, "ranks"), rank, load) {
        waiting += json_double_at(load, "busy") < WAITING_BELOW;
        if (json_double_at(load, "busy") > BUSY_ABOVE &&
            json_int_at(load, "reports") >= REPORTS_TO_JUDGE)
            json_array_append_new(slow, json_integer(strtol(rank, NULL, 10)));
    }
    if (json_array_size(slow) && waiting * 2 >= json_object_size(json_at(trial, "ranks")))
        return slow;
    json_decref(slow);
    return NULL;
}

double progress_step_s(const struct progress *progress, int id)
{
    AUTO_FREE char *key = xformat("%d", id);
    const json_t *trial = json_object_get(progress->trials, key);
    int64_t gained = json_int64_at(trial, "step") - json_int64_at(trial, "first_step");
    return gained > 0 ? (clock_steady_s() - json_double_at(trial, "first_s")) / (double)gained : 0;
}

void progress_update(struct progress *progress, const json_t *news)
{
    AUTO_FREE char *id = xformat("%d", json_int_at(news, "trial"));
    if (json_int_at(json_object_get(progress->trials, id), "attempt") !=
        json_int_at(news, "attempt")) {
        progress->last = NULL;
        json_object_set_new(progress->trials, id, json_object());
    }
    json_t *trial = json_object_get(progress->trials, id);
    if (json_at(news, "busy")) {
        note_busy(trial, json_at(news, "busy"));
        json_object_set(trial, "attempt", json_at(news, "attempt"));
        return;
    }
    json_object_update_recursive(trial, (json_t *)news);
    if (!json_at(trial, "step"))
        return;
    double now_s = clock_steady_s();
    if (!json_at(trial, "first_s"))
        json_object_update_new(
            trial, json_pack("{sf sO}", "first_s", now_s, "first_step", json_at(trial, "step")));
    if (progress->is_search)
        return;
    AUTO_FREE char *line = describe(trial);
    progress->last = show(progress, line) ? NULL : trial;
}

void progress_tally(struct progress *progress, const json_t *tally, const char *metric)
{
    AUTO_FREE char *id = xformat("%d", json_int_at(tally, "trial"));
    json_object_del(progress->trials, id);
    int ended = json_int_at(tally, "ended");
    int planned = json_int_at(tally, "planned");
    if (progress->first_ended < 0)
        progress->first_ended = ended - 1;
    AUTO_FREE char *line =
        ended <= planned ? xformat("%d of %d trials", ended, planned) : xformat("%d trials", ended);
    if (json_int_at(tally, "failed"))
        xappend(&line, " (%d failed)", json_int_at(tally, "failed"));
    if (ended < planned && ended > progress->first_ended) {
        AUTO_FREE char *left = clock_span_text((clock_steady_s() - progress->began_s) /
                                               (ended - progress->first_ended) * (planned - ended));
        xappend(&line, ", %s left", left);
    }
    if (json_int_at(tally, "best"))
        xappend(&line, ", best %s %.6g (trial %d)", metric, json_double_at(tally, "score"),
                json_int_at(tally, "best"));
    show(progress, say_defuse(line, false));
}

json_t *progress_summary(const struct progress *progress)
{
    json_t *summary = json_object();
    const char *id;
    json_t *trial;
    json_object_foreach(progress->trials, id, trial)
        json_object_set_new(summary, id,
                            json_pack("{so* sO sO* sO*}", "slow_ranks", slow_ranks(trial),
                                      "attempt", json_at(trial, "attempt"), "step",
                                      json_at(trial, "step"), "total", json_at(trial, "total")));
    return summary;
}

void progress_end(struct progress *progress)
{
    AUTO_FREE char *line = progress->last ? describe(progress->last) : NULL;
    if (line)
        say("%s", line);
    progress->last = NULL;
    console_show_status(progress->console, NULL);
}
