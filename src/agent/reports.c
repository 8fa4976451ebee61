/* The agent shares its cores with training, so it handles reports in batches, and builds jansson
 * values only for the last of each group. */
#include "agent/reports.h"

#include "agent/group.h"
#include "format/text.h"
#include "util/alloc.h"
#include "util/json.h"

#include <sys/param.h>

enum { GROUPS_SHOWN_MAX = 8 };

static const double COLLECT_PERIOD_S = 0.1;

struct reports {
    struct worker *worker;
    struct watch *timer;
};

struct batch {
    struct text lines;
    int64_t step;
    struct {
        const char *group;
        size_t start, size; /* of its last metrics, in `lines` */
    } shown[GROUPS_SHOWN_MAX];
    size_t shown_count;
};

static void note_latest(struct batch *batch, const char *group, size_t start)
{
    size_t i = 0;
    while (i < batch->shown_count && strcmp(batch->shown[i].group, group) != 0)
        i++;
    if (i == GROUPS_SHOWN_MAX)
        return;
    batch->shown_count = MAX(batch->shown_count, i + 1);
    batch->shown[i].group = group;
    batch->shown[i].start = start;
    batch->shown[i].size = batch->lines.size - start;
}

/* The line of store/metrics.h, with the iteration and the host. */
static void add_line(struct batch *batch, const struct group *group,
                     const struct worker_report *head, const char *values, const char *names)
{
    struct text *lines = &batch->lines;
    text_add(lines, "{\"trial\":");
    text_add_integer(lines, group->trial);
    text_add(lines, ",\"step\":");
    text_add_integer(lines, head->step);
    text_add(lines, ",\"group\":");
    text_add_quoted(lines, names);
    text_add(lines, ",\"time\":");
    text_add_integer(lines, head->time_ms / 1000);
    int millis = (int)llabs(head->time_ms % 1000);
    text_add(lines,
             (char[]){'.', '0' + millis / 100, '0' + millis / 10 % 10, '0' + millis % 10, 0});
    text_add(lines, ",\"iteration\":");
    text_add_integer(lines, head->iteration);
    text_add(lines, ",\"host\":");
    text_add_quoted(lines, json_text_at(group->agent->record, "host"));
    text_add(lines, ",\"metrics\":");
    size_t start = lines->size;
    text_add(lines, "{");
    const char *name = names;
    for (size_t i = 0; i < head->count; i++) {
        double value;
        memcpy(&value, values + i * sizeof value, sizeof value);
        name += strlen(name) + 1;
        text_add(lines, i ? "," : "");
        text_add_quoted(lines, name);
        text_add(lines, ":");
        text_add_real(lines, value);
    }
    text_add(lines, "}");
    note_latest(batch, names, start);
    text_add(lines, "}\n");
    batch->step = head->step;
}

/* Returns the record's size, or 0 if a stray write in the worker has mangled it. */
static size_t add_record(struct batch *batch, const struct group *group, const char *bytes,
                         size_t size)
{
    struct worker_report head;
    if (size < sizeof head)
        return 0;
    memcpy(&head, bytes, sizeof head);
    size_t names_start = sizeof head + head.count * sizeof(double);
    size_t names = 0;
    for (size_t i = names_start; i < head.size && head.size <= size; i++)
        names += bytes[i] == '\0';
    if (names != (size_t)head.count + 1)
        return 0;
    add_line(batch, group, &head, bytes + sizeof head, bytes + names_start);
    return head.size;
}

static void record_all(const struct worker *worker, const char *bytes, size_t size)
{
    struct group *group = worker->group;
    struct batch batch = {0};
    for (size_t taken; (taken = add_record(&batch, group, bytes, size)); size -= taken)
        bytes += taken;
    AUTO_FREE char *lines = batch.lines.bytes;
    if (!lines || batch.lines.failed)
        return;
    struct stream_source source = {group->trial, group->attempt, worker->rank, 0};
    recorder_add(group->agent->recorder, STREAM_METRICS, source, lines, batch.lines.size);

    json_t *latest = json_object();
    for (size_t i = 0; i < batch.shown_count; i++)
        json_object_set_new(latest, batch.shown[i].group,
                            json_loadb(lines + batch.shown[i].start, batch.shown[i].size, 0, NULL));
    group_note_progress(group,
                        json_pack("{sI so}", "step", (json_int_t)batch.step, "metrics", latest));
}

void reports_collect(struct reports *reports)
{
    if (!reports)
        return;
    struct worker_page *page = reports->worker->page;
    uint64_t read = atomic_load(&page->ring_read);
    uint64_t written = atomic_load(&page->ring_written);
    if (read == written)
        return;
    size_t size = MIN(written - read, WORKER_RING_BYTES);
    AUTO_FREE char *bytes = xmalloc(size);
    worker_ring_get(page, read, bytes, size);
    atomic_store(&page->ring_read, written);
    record_all(reports->worker, bytes, size);
}

void reports_add(struct reports *reports, const char *record, size_t size)
{
    reports_collect(reports);
    if (reports)
        record_all(reports->worker, record, size);
}

static void on_timer(void *context)
{
    struct reports *reports = context;
    reports_collect(reports);
    watch_after(reports->timer, COLLECT_PERIOD_S);
}

struct reports *reports_open(struct worker *worker)
{
    struct reports *reports = xmalloc(sizeof *reports);
    *reports = (struct reports){worker, watch_timer(on_timer, reports)};
    watch_after(reports->timer, COLLECT_PERIOD_S);
    return reports;
}

void reports_close(struct reports *reports)
{
    if (!reports)
        return;
    reports_collect(reports);
    watch_destroy(reports->timer);
    free(reports);
}
