#include "engine.h"

#include "util/alloc.h"
#include "util/json.h"
#include "util/twister.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

/* The controller takes a time of 0 for none. */
static const double START_S = 1000;

/* What was held up by a pause comes in any order, within this time. */
static const double WAKING_S = 1e-4;

/* An entry whose timer has another ticket by now is skipped. */
struct entry {
    double at_s;
    uint64_t ticket;
    struct timer *timer;
};

struct block {
    struct block *earlier;
    action_fn *clear;
    max_align_t memory[];
};

static struct engine {
    struct twister random;
    bool traced;
    double now_s;
    uint64_t tickets;
    struct entry *heap;
    size_t count, capacity;
    struct block *blocks;
    json_t *retained;
} engine;

void engine_begin(uint32_t seed, bool traced)
{
    engine = (struct engine){.traced = traced, .now_s = START_S, .retained = json_array()};
    twister_seed(&engine.random, seed, 0);
}

void engine_end(void)
{
    for (struct block *block = engine.blocks, *earlier; block; block = earlier) {
        earlier = block->earlier;
        if (block->clear)
            block->clear(block->memory);
        free(block);
    }
    json_decref(engine.retained);
    free(engine.heap);
}

void *allocate(size_t size, action_fn *clear)
{
    struct block *block = xcalloc(1, sizeof *block + size);
    *block = (struct block){engine.blocks, clear};
    engine.blocks = block;
    return block->memory;
}

json_t *retain(json_t *value)
{
    json_array_append_new(engine.retained, value);
    return value;
}

int pick(int least, int most)
{
    return least + (int)twister_up_to(&engine.random, (uint64_t)(most - least));
}

bool one_in(int count)
{
    return pick(1, count) == 1;
}

double between(double least, double most)
{
    return least + (most - least) * twister_word(&engine.random) * 0x1p-32;
}

void trace(const struct host *host, const char *format, ...)
{
    if (!engine.traced)
        return;
    printf("%9.4f ", engine.now_s - START_S);
    if (host)
        printf("n%d ", host->number);
    va_list args;
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
}

void trace_json(const struct host *host, const char *what, const json_t *value)
{
    AUTO_FREE char *text = engine.traced ? json_to_text(value, 0) : NULL;
    if (text)
        trace(host, "%s %.300s", what, text);
}

void violation(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    printf("violation: ");
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    _exit(EXIT_FAILURE);
}

static bool is_earlier(const struct entry *a, const struct entry *b)
{
    return a->at_s != b->at_s ? a->at_s < b->at_s : a->ticket < b->ticket;
}

static void push(struct entry entry)
{
    if (engine.count == engine.capacity) {
        engine.capacity = 2 * engine.capacity + 64;
        engine.heap = xreallocarray(engine.heap, engine.capacity, sizeof entry);
    }
    size_t at = engine.count++;
    for (; at > 0 && is_earlier(&entry, &engine.heap[(at - 1) / 2]); at = (at - 1) / 2)
        engine.heap[at] = engine.heap[(at - 1) / 2];
    engine.heap[at] = entry;
}

static struct entry pop(void)
{
    struct entry *heap = engine.heap;
    struct entry first = heap[0];
    struct entry last = heap[--engine.count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < engine.count; at = child) {
        child += child + 1 < engine.count && is_earlier(&heap[child + 1], &heap[child]);
        if (!is_earlier(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

bool engine_step(void)
{
    if (!engine.count)
        return false;
    struct entry entry = pop();
    struct timer *timer = entry.timer;
    const struct host *host = timer->host;
    if (entry.ticket != timer->ticket || (host && host->dead))
        return true;
    engine.now_s = entry.at_s;
    timer->ticket = 0;
    if (host && host->paused_until_s > engine.now_s)
        timer_after(timer, host->paused_until_s - engine.now_s + between(0, WAKING_S));
    else
        timer->fn(timer->context);
    return true;
}

double now_s(void)
{
    return engine.now_s;
}

bool skip_time(double delay_s)
{
    bool quiet = engine.count && engine.heap[0].at_s > engine.now_s + delay_s;
    if (quiet)
        engine.now_s += delay_s;
    return quiet;
}

struct timer timer_for(const struct host *host, action_fn *fn, void *context)
{
    return (struct timer){.fn = fn, .context = context, .host = host};
}

void timer_after(struct timer *timer, double delay_s)
{
    timer->at_s = engine.now_s + fmax(delay_s, 0);
    timer->ticket = ++engine.tickets;
    push((struct entry){timer->at_s, timer->ticket, timer});
}

void timer_within(struct timer *timer, double delay_s)
{
    if (!timer->ticket || timer->at_s > engine.now_s + delay_s)
        timer_after(timer, delay_s);
}

void timer_stop(struct timer *timer)
{
    timer->ticket = 0;
}
