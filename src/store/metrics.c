#include "store/metrics.h"

#include "store/stream.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

struct metrics {
    struct stream_reader *reader;
    struct stream_chunk *chunks;
    size_t count;
    metrics_kept_fn *kept;
    const void *context;
};

/* The step comes second, so that a reader finds it without parsing the line. */
static const char STEP_KEY[] = ",\"step\":";

char *metrics_line(int trial, int64_t step, const char *group, double time_s, const json_t *values)
{
    json_auto_t *report = json_pack("{si sI ss sf sO}", "trial", trial, "step", (json_int_t)step,
                                    "group", group, "time", time_s, "metrics", values);
    char *line = json_to_text(report, 0);
    xappend(&line, "\n");
    return line;
}

static int in_order(const void *left, const void *right)
{
    const struct stream_chunk *a = left;
    const struct stream_chunk *b = right;
    if (a->source.trial != b->source.trial)
        return a->source.trial - b->source.trial;
    if (a->source.attempt != b->source.attempt)
        return a->source.attempt - b->source.attempt;
    if (a->file != b->file)
        return a->file - b->file;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

struct metrics *metrics_open(const char *dir, metrics_kept_fn *kept, const void *context,
                             struct error *err)
{
    struct metrics *metrics = xmalloc(sizeof *metrics);
    *metrics = (struct metrics){stream_reader_create(dir, STREAM_METRICS), .kept = kept,
                                .context = context};
    metrics->chunks = stream_poll(metrics->reader, &metrics->count, err);
    if (!metrics->chunks) {
        metrics_close(metrics);
        return NULL;
    }
    qsort(metrics->chunks, metrics->count, sizeof *metrics->chunks, in_order);
    return metrics;
}

void metrics_close(struct metrics *metrics)
{
    if (!metrics)
        return;
    stream_reader_destroy(metrics->reader);
    free(metrics->chunks);
    free(metrics);
}

int metrics_each(struct metrics *metrics,
                 void (*visit)(void *context, const char *line, size_t size), void *context,
                 struct error *err)
{
    for (size_t i = 0; i < metrics->count; i++) {
        const struct stream_chunk *chunk = &metrics->chunks[i];
        int64_t last_step =
            metrics->kept(metrics->context, chunk->source.trial, chunk->source.attempt);
        size_t size;
        AUTO_FREE char *text = stream_read(metrics->reader, chunk, &size, err);
        if (!text)
            return -1;
        /* After a crash the end may be missing or zeros, where strchr stops. */
        for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
            const char *step = memmem(line, (size_t)(end - line), STEP_KEY, strlen(STEP_KEY));
            if (step && strtoll(step + strlen(STEP_KEY), NULL, 10) <= last_step)
                visit(context, line, (size_t)(end + 1 - line));
        }
    }
    return 0;
}
