#include "agent/recorder.h"

#include "loop/loop.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/say.h"

#include <event2/buffer.h>
#include <string.h>

enum { KINDS = 2, FLUSH_BYTES = 1 << 20 };
static const double FLUSH_DELAY_S = 0.2;

struct pile {
    struct stream_chunk *chunks;
    size_t count;
    struct evbuffer *data;
};

struct flush {
    struct recorder *recorder;
    struct pile piles[KINDS];
    size_t size;
    bool sync;
    void (*done)(void *context, const char *fault);
    void *context;
    bool failed[KINDS];
    struct error err;
};

struct recorder {
    struct lane *lane;
    struct watch *timer;
    struct flush *filling;
    size_t backlog;
    bool failing;

    /* The lane's. Metrics that could not be written are kept for the next try; logs are not. */
    struct stream_writer *writers[KINDS];
    struct pile unwritten;
};

static void clear_pile(struct pile *pile)
{
    if (pile->data)
        evbuffer_free(pile->data);
    free(pile->chunks);
    *pile = (struct pile){0};
}

static void add_chunk(struct pile *pile, struct stream_chunk chunk, const void *bytes)
{
    if (!pile->data)
        pile->data = evbuffer_new();
    evbuffer_add(pile->data, bytes, (size_t)chunk.size);
    struct stream_chunk *last = pile->count ? &pile->chunks[pile->count - 1] : NULL;
    if (last && memcmp(&last->source, &chunk.source, sizeof chunk.source) == 0 &&
        last->size < FLUSH_BYTES) {
        last->size += chunk.size;
        return;
    }
    pile->chunks = xgrow(pile->chunks, pile->count, sizeof chunk);
    pile->chunks[pile->count++] = chunk;
}

static int write_pile(struct stream_writer *writer, const struct pile *pile, struct error *err)
{
    if (!pile->count)
        return 0;
    return stream_append(writer, pile->chunks, pile->count, evbuffer_pullup(pile->data, -1), err);
}

static void write_flush(void *job)
{
    struct flush *flush = job;
    struct recorder *recorder = flush->recorder;
    flush->failed[STREAM_LOGS] =
        write_pile(recorder->writers[STREAM_LOGS], &flush->piles[STREAM_LOGS], &flush->err) < 0;

    const struct pile *fresh = &flush->piles[STREAM_METRICS];
    const unsigned char *bytes = fresh->count ? evbuffer_pullup(fresh->data, -1) : NULL;
    for (size_t i = 0; i < fresh->count; bytes += fresh->chunks[i++].size)
        add_chunk(&recorder->unwritten, fresh->chunks[i], bytes);
    struct stream_writer *writer = recorder->writers[STREAM_METRICS];
    bool written = write_pile(writer, &recorder->unwritten, &flush->err) == 0;
    if (written)
        clear_pile(&recorder->unwritten);
    flush->failed[STREAM_METRICS] =
        !written || (flush->sync && stream_sync(writer, &flush->err) < 0);
}

static void flushed(void *job)
{
    struct flush *flush = job;
    struct recorder *recorder = flush->recorder;
    bool failed = flush->failed[STREAM_LOGS] || flush->failed[STREAM_METRICS];
    if (failed && !recorder->failing)
        say("%s", flush->err.text);
    recorder->failing = failed;
    recorder->backlog -= flush->size;
    if (flush->done)
        flush->done(flush->context, flush->failed[STREAM_METRICS] ? flush->err.text : NULL);
    for (int kind = 0; kind < KINDS; kind++)
        clear_pile(&flush->piles[kind]);
    free(flush);
}

static struct flush *filling(struct recorder *recorder)
{
    if (!recorder->filling) {
        recorder->filling = xcalloc(1, sizeof *recorder->filling);
        recorder->filling->recorder = recorder;
        watch_after(recorder->timer, FLUSH_DELAY_S);
    }
    return recorder->filling;
}

static void submit(void *context)
{
    struct recorder *recorder = context;
    lane_submit(recorder->lane, write_flush, flushed, filling(recorder));
    recorder->filling = NULL;
    watch_stop(recorder->timer);
}

void recorder_add(struct recorder *recorder, enum stream_kind kind, struct stream_source source,
                  const char *bytes, size_t size)
{
    struct flush *flush = filling(recorder);
    struct stream_chunk chunk = {source, (int64_t)(clock_wall_s() * 1000), .size = (int64_t)size};
    add_chunk(&flush->piles[kind], chunk, bytes);
    flush->size += size;
    recorder->backlog += size;
    if (flush->size >= FLUSH_BYTES)
        submit(recorder);
}

void recorder_sync(struct recorder *recorder, void (*done)(void *context, const char *fault),
                   void *context)
{
    struct flush *flush = filling(recorder);
    flush->sync = true;
    flush->done = done;
    flush->context = context;
    submit(recorder);
}

struct recorder *recorder_create(const char *dir, int epoch, int agent, lane_fn *on_progress,
                                 void *context)
{
    struct recorder *recorder = xcalloc(1, sizeof *recorder);
    for (int kind = 0; kind < KINDS; kind++)
        recorder->writers[kind] = stream_writer_create(dir, kind, epoch, agent);
    recorder->timer = watch_timer(submit, recorder);
    recorder->lane = lane_create();
    lane_on_progress(recorder->lane, on_progress, context);
    return recorder;
}

void recorder_destroy(struct recorder *recorder)
{
    if (!recorder || !recorder_is_idle(recorder))
        return;
    lane_destroy(recorder->lane);
    watch_destroy(recorder->timer);
    for (int kind = 0; kind < KINDS; kind++)
        stream_writer_destroy(recorder->writers[kind]);
    clear_pile(&recorder->unwritten);
    free(recorder);
}

size_t recorder_backlog(const struct recorder *recorder)
{
    return recorder->backlog;
}

bool recorder_is_idle(const struct recorder *recorder)
{
    return !recorder->filling && lane_is_idle(recorder->lane);
}
