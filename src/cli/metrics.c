/* dettrain metrics */
#include "store/metrics.h"
#include "cli/commands.h"
#include "cli/reading.h"
#include "util/alloc.h"
#include "util/json.h"

#include <stdio.h>
#include <string.h>

struct choices {
    bool csv, json;
};

static int64_t kept_through(const void *state, int id, int attempt)
{
    const struct trial *trial = state_trial(state, id);
    return trial ? trial_kept_through(trial, attempt) : INT64_MAX;
}

static void print_json(void *context, const char *line, size_t size)
{
    (void)context;
    fwrite(line, 1, size, stdout);
}

static void print_plain(void *context, const char *line, size_t size)
{
    (void)context;
    json_auto_t *report = json_loadb(line, size, 0, NULL);
    AUTO_FREE char *text =
        xformat("trial %d  step %-7lld  %s:", json_int_at(report, "trial"),
                (long long)json_int64_at(report, "step"), json_text_at(report, "group"));
    const char *name;
    json_t *value;
    json_object_foreach(json_at(report, "metrics"), name, value)
        xappend(&text, " %s=%.6g", name, json_to_double(value));
    reading_print_text(text);
    putchar('\n');
}

/* A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text. */
static void print_cell(const char *text)
{
    bool formula = *text && strchr("=+-@\t\r", *text);
    bool quoted = strpbrk(text, ",\"\r\n");
    fputs(quoted ? "\"" : "", stdout);
    fputs(formula ? "'" : "", stdout);
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    fputs(quoted ? "\"" : "", stdout);
}

static void print_number(const json_t *value)
{
    AUTO_FREE char *text = json_is_number(value) ? json_to_text(value, 0) : NULL;
    if (value)
        text ? fputs(text, stdout) : printf("%g", json_to_double(value));
}

static void note_columns(void *columns, const char *line, size_t size)
{
    json_auto_t *report = json_loadb(line, size, 0, NULL);
    json_object_update_missing(columns, json_at(report, "metrics"));
}

static void print_row(void *columns, const char *line, size_t size)
{
    json_auto_t *report = json_loadb(line, size, 0, NULL);
    printf("%d,", json_int_at(report, "trial"));
    print_cell(json_text_at(report, "group"));
    printf(",%lld,%.3f", (long long)json_int64_at(report, "step"), json_double_at(report, "time"));
    const char *name;
    json_t *first;
    json_object_foreach((json_t *)columns, name, first) {
        putchar(',');
        print_number(json_object_get(json_at(report, "metrics"), name));
    }
    putchar('\n');
}

static int print_csv(struct metrics *metrics, struct error *err)
{
    json_auto_t *columns = json_object();
    if (metrics_each(metrics, note_columns, columns, err) < 0)
        return -1;
    printf("trial,group,step,time");
    const char *name;
    json_t *first;
    json_object_foreach(columns, name, first) {
        putchar(',');
        print_cell(name);
    }
    putchar('\n');
    return metrics_each(metrics, print_row, columns, err);
}

static int show(const struct run_view *view, const void *context, struct error *err)
{
    const struct choices *choices = context;
    if (choices->csv && choices->json) {
        error_set(err, "give --csv or --json, not both");
        return STATUS_USAGE;
    }
    struct metrics *metrics = metrics_open(view->dir, kept_through, view->state, err);
    int result = !metrics ? -1
                 : choices->csv
                     ? print_csv(metrics, err)
                     : metrics_each(metrics, choices->json ? print_json : print_plain, NULL, err);
    metrics_close(metrics);
    return result < 0 ? STATUS_FAILED : STATUS_DONE;
}

int cmd_metrics(int argc, char **argv)
{
    struct choices choices = {0};
    const struct cli_option options[] = {
        {"csv", 0, NULL, "print a table with a column for each metric", .flag = &choices.csv},
        {"json", 0, NULL, "print a line of JSON for each report", .flag = &choices.json},
        {0},
    };
    return reading_run(argc, argv, "metrics DIR", options, show, &choices);
}
