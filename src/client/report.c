/* Reports go into the ring that this worker shares with its agent. */
#include "client/client.h"

#include "util/json.h"

#include <time.h>

static json_t *counter_of(struct dettrain *run, const char *group)
{
    if (run->last_group && strcmp(run->last_group, group) == 0)
        return run->last_counter;
    json_t *iterations = json_object_get(run->welcome, "iterations");
    if (!json_object_get(iterations, group))
        json_object_set_new(iterations, group, json_integer(0));
    run->last_group = json_object_iter_key(json_object_iter_at(iterations, group));
    return run->last_counter = json_object_get(iterations, group);
}

static int encode(struct dettrain *run, const char *group, int64_t step,
                  const struct dettrain_metric *metrics, size_t count)
{
    struct text *record = &run->report;
    json_t *counter = counter_of(run, group);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct worker_report head = {0, (uint32_t)count, step, json_integer_value(counter) + 1,
                                 now.tv_sec * 1000LL + now.tv_nsec / 1000000};
    record->size = 0;
    record->failed = false;
    text_add_bytes(record, &head, sizeof head);
    for (size_t i = 0; i < count; i++)
        text_add_bytes(record, &metrics[i].value, sizeof metrics[i].value);
    text_add_bytes(record, group, strlen(group) + 1);
    for (size_t i = 0; i < count; i++) {
        if (!metrics[i].name || !text_is_utf8(metrics[i].name))
            return dettrain_set_error("metric %zu needs a name in UTF-8", i);
        text_add_bytes(record, metrics[i].name, strlen(metrics[i].name) + 1);
    }
    if (record->failed || record->size > FRAME_PART_MAX)
        return dettrain_set_error("a report of %zu metrics is too large", count);
    head.size = (uint32_t)record->size;
    memcpy(record->bytes, &head, sizeof head);
    json_integer_set(counter, head.iteration);
    return 0;
}

static int deliver(struct dettrain *run, const struct text *record)
{
    struct worker_page *page = run->page;
    uint64_t written = atomic_load_explicit(&page->ring_written, memory_order_relaxed);
    if (written - atomic_load(&page->ring_read) + record->size <= WORKER_RING_BYTES) {
        worker_ring_put(page, written, record->bytes, record->size);
        atomic_store_explicit(&page->ring_written, written + record->size, memory_order_release);
        return 0;
    }
    if (client_send(run, json_pack("{ss}", "type", "flush"), record->bytes, record->size, -1) < 0)
        return -1;
    return client_await(run, "flushed", -1, NULL) < 0 ? -1 : 0;
}

/* The last value that has the name at `key` in the config, or NULL. */
static json_t *value_named(const struct dettrain *run, const char *key,
                           const struct dettrain_metric *metrics, size_t count)
{
    const char *wanted = json_text_at(run->welcome, key);
    while (*wanted && count-- > 0)
        if (strcmp(metrics[count].name, wanted) == 0)
            return json_from_double(metrics[count].value);
    return NULL;
}

/* A message, because the controller must learn of validations and saves in their order. */
static int tell_searcher(struct dettrain *run, int64_t step, const struct dettrain_metric *metrics,
                         size_t count)
{
    json_auto_t *metric = value_named(run, "config.searcher.metric", metrics, count);
    if (!metric)
        return 0;
    if (gpu_finish(run) < 0)
        return -1;
    json_t *head =
        json_pack("{ss sI sO so*}", "type", "validated", "step", (json_int_t)step, "metric", metric,
                  "time", value_named(run, "config.searcher.time_metric", metrics, count));
    return client_send(run, head, NULL, 0, -1);
}

int dettrain_report(struct dettrain *run, const char *group, int64_t step,
                    const struct dettrain_metric *metrics, size_t count)
{
    if (run->info.rank != 0)
        return 0;
    if (!group || !*group || !text_is_utf8(group) || step < 0)
        return dettrain_set_error("a report needs a group, and a step that is not negative");
    if (encode(run, group, step, metrics, count) < 0)
        return -1;
    if (run->socket < 0)
        return 0;
    if (deliver(run, &run->report) < 0)
        return -1;
    return strcmp(group, "validation") == 0 ? tell_searcher(run, step, metrics, count) : 0;
}

json_t *report_iterations(const struct dettrain *run)
{
    return json_deep_copy(json_at(run->welcome, "iterations"));
}

int dettrain_set_total_steps(struct dettrain *run, int64_t steps)
{
    if (run->info.rank != 0)
        return 0;
    json_t *head = json_pack("{ss sI}", "type", "total", "steps", (json_int_t)steps);
    return client_send(run, head, NULL, 0, -1);
}
