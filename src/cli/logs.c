/* dettrain logs */
#include "cli/commands.h"
#include "cli/reading.h"
#include "store/stream.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/lines.h"

#include <stdio.h>

static const double FOLLOW_PERIOD_S = 0.25;

struct choices {
    const char *trial, *rank;
    bool follow;
};

struct printer {
    struct stream_reader *reader;
    int trial, rank; /* -1 for all */
    bool tags_trial, tags_rank;
    struct line_cursor cursor;
};

static int by_time(const void *left, const void *right)
{
    const struct stream_chunk *a = left;
    const struct stream_chunk *b = right;
    if (a->time_ms != b->time_ms)
        return a->time_ms < b->time_ms ? -1 : 1;
    if (a->file != b->file)
        return a->file - b->file;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void put(void *context, const char *bytes, size_t size)
{
    (void)context;
    fwrite(bytes, 1, size, stdout);
}

static int print_chunk(struct printer *printer, const struct stream_chunk *chunk, struct error *err)
{
    const struct stream_source *from = &chunk->source;
    if ((printer->trial >= 0 && from->trial != printer->trial) ||
        (printer->rank >= 0 && (from->rank != printer->rank || from->trial == 0)))
        return 0;
    size_t size;
    AUTO_FREE char *bytes = stream_read(printer->reader, chunk, &size, err);
    if (!bytes)
        return -1;
    AUTO_FREE char *tag = from->trial == 0      ? xstrdup("[setup] ")
                          : printer->tags_trial ? xformat("[%d:%d] ", from->trial, from->rank)
                          : printer->tags_rank  ? xformat("[%d] ", from->rank)
                                                : xstrdup("");
    uintptr_t source =
        (((uintptr_t)from->trial << 12 ^ (uintptr_t)from->attempt) << 20 | (uintptr_t)from->rank)
            << 2 |
        (uintptr_t)from->fd;
    lines_write(&printer->cursor, (struct line_sink){put, NULL}, source, tag, bytes, size);
    return 0;
}

static int print_new(struct printer *printer, struct error *err)
{
    size_t count;
    AUTO_FREE struct stream_chunk *chunks = stream_poll(printer->reader, &count, err);
    if (!chunks)
        return -1;
    qsort(chunks, count, sizeof *chunks, by_time);
    for (size_t i = 0; i < count; i++) {
        printer->tags_rank |=
            printer->rank < 0 && chunks[i].source.rank > 0 && chunks[i].source.trial;
        printer->tags_trial |= printer->trial < 0 && chunks[i].source.trial > 1;
    }
    for (size_t i = 0; i < count; i++)
        if (print_chunk(printer, &chunks[i], err) < 0)
            return -1;
    return fflush(stdout) == 0 ? 0 : error_sys(err, "cannot write the output");
}

static int show(const struct run_view *view, const void *context, struct error *err)
{
    const struct choices *choices = context;
    struct printer printer = {0};
    if (options_number(choices->trial, "--trial", &printer.trial, err) < 0 ||
        options_number(choices->rank, "--rank", &printer.rank, err) < 0)
        return STATUS_USAGE;
    if (printer.trial > view->state->trial_count && !choices->follow) {
        error_set(err, "the run has no trial %d", printer.trial);
        return STATUS_USAGE;
    }
    const struct trial *first = state_trial(view->state, 1);
    printer.tags_rank = printer.rank < 0 && first && json_array_size(first->slots) > 1;
    printer.reader = stream_reader_create(view->dir, STREAM_LOGS);
    int result = 0;
    /* Agents write the last of their logs just after the run has ended. */
    for (int rounds_left = 2; result == 0; clock_sleep(FOLLOW_PERIOD_S)) {
        result = print_new(&printer, err);
        rounds_left = choices->follow && reading_is_live(view->dir) ? 3 : rounds_left - 1;
        if (!choices->follow || rounds_left == 0)
            break;
    }
    stream_reader_destroy(printer.reader);
    return result < 0 ? STATUS_FAILED : STATUS_DONE;
}

int cmd_logs(int argc, char **argv)
{
    struct choices choices = {0};
    const struct cli_option options[] = {
        {"trial", 0, "N", "only this trial's", .value = &choices.trial},
        {"rank", 0, "N", "only this rank's", .value = &choices.rank},
        {"follow", 'f', NULL, "go on until the run ends", .flag = &choices.follow},
        {0},
    };
    return reading_run(argc, argv, "logs DIR", options, show, &choices);
}
