#include "agent/patterns.h"

#include "config/policies.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <string.h>

enum { LINE_BYTES_MAX = 64 << 10 };

struct pattern {
    const char *metric;   /* its name, or */
    const json_t *policy; /* the policy */
    pcre2_code *code;
};

struct patterns {
    struct pattern *all;
    size_t count;
    pcre2_match_data *match;
    const char *metric; /* the searcher's */
    const char *clock;  /* the pattern that places reports, or NULL */
};

struct line {
    char text[LINE_BYTES_MAX + 1];
    size_t size;
    enum { PLAIN, AFTER_ESCAPE, IN_SEQUENCE } colour;
    bool redrawn; /* it began with a carriage return */
};

struct scanner {
    struct patterns *patterns;
    struct scanner_hooks hooks;
    bool *matched;
    double time;       /* the clock's last value */
    int64_t counts[2]; /* of training and validation reports */
    json_t *shown;     /* the values that a progress bar showed last */
    struct line lines[2];
};

static void add_pattern(struct patterns *patterns, struct pattern pattern, const char *text)
{
    pattern.code = pattern_compile(text, NULL);
    pcre2_jit_compile(pattern.code, PCRE2_JIT_COMPLETE);
    patterns->all = xgrow(patterns->all, patterns->count, sizeof pattern);
    patterns->all[patterns->count++] = pattern;
}

struct patterns *patterns_create(const struct experiment *experiment)
{
    const json_t *policies = json_at(experiment->config, "log_policies");
    json_t *metrics = json_at(experiment->config, "metric_patterns");
    if (json_array_size(policies) + json_object_size(metrics) == 0)
        return NULL;
    const char *time_metric = json_text_at(experiment->config, "searcher.time_metric");
    struct patterns *patterns = xmalloc(sizeof *patterns);
    *patterns = (struct patterns){.match = pcre2_match_data_create(2, NULL),
                                  .metric = experiment->searcher.metric,
                                  .clock = json_object_get(metrics, time_metric) ? time_metric
                                           : json_object_get(metrics, "step")    ? "step"
                                                                                 : NULL};
    JSON_EACH(policy, policies)
        add_pattern(patterns, (struct pattern){.policy = policy}, json_text_at(policy, "pattern"));
    const char *name;
    json_t *text;
    json_object_foreach(metrics, name, text)
        add_pattern(patterns, (struct pattern){.metric = name}, json_string_value(text));
    return patterns;
}

void patterns_destroy(struct patterns *patterns)
{
    if (!patterns)
        return;
    for (size_t i = 0; i < patterns->count; i++)
        pcre2_code_free(patterns->all[i].code);
    pcre2_match_data_free(patterns->match);
    free(patterns->all);
    free(patterns);
}

struct scanner *scanner_create(struct patterns *patterns, const struct scanner_hooks *hooks)
{
    if (!patterns)
        return NULL;
    struct scanner *scanner = xcalloc(1, sizeof *scanner);
    scanner->patterns = patterns;
    scanner->hooks = *hooks;
    scanner->matched = xcalloc(patterns->count, sizeof(bool));
    return scanner;
}

void scanner_count_from(struct scanner *scanner, int64_t step)
{
    if (scanner)
        scanner->counts[0] = scanner->counts[1] = step;
}

/* The number in the first group, or else in the whole match. Quotes and punctuation may surround
 * it. */
static json_t *captured_number(const struct patterns *patterns, const struct line *line, int groups)
{
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(patterns->match);
    if (groups != 1 && bounds[2] != PCRE2_UNSET)
        bounds += 2;
    AUTO_FREE char *text = xformat("%.*s", bounds[1] > bounds[0] ? (int)(bounds[1] - bounds[0]) : 0,
                                   line->text + bounds[0]);
    const char *start = text + strspn(text, " '\"([");
    char *end;
    double value = strtod(start, &end);
    return end == start ? NULL : json_from_double(value);
}

static void report(struct scanner *scanner, json_t *values, bool redrawn)
{
    const struct patterns *patterns = scanner->patterns;
    const json_t *time = patterns->clock ? json_object_get(values, patterns->clock) : NULL;
    if (json_is_real(time) && json_real_value(time) >= 0)
        scanner->time = json_real_value(time);
    if (time)
        json_object_del(values, patterns->clock);
    bool is_validation = json_object_get(values, patterns->metric);
    /* A progress bar shows the same values again and again, until there are new ones. */
    if (redrawn && is_validation &&
        json_equal(json_object_get(values, patterns->metric),
                   json_object_get(scanner->shown, patterns->metric))) {
        json_object_del(values, patterns->metric);
        is_validation = false;
    }
    bool is_news = !redrawn;
    const char *name;
    json_t *value;
    json_object_foreach(values, name, value)
        is_news |= !json_equal(value, json_object_get(scanner->shown, name));
    if (json_object_size(values) == 0 || !is_news)
        return;
    scanner->shown = scanner->shown ? scanner->shown : json_object();
    json_object_update(scanner->shown, values);
    json_int_t step =
        patterns->clock ? (json_int_t)fmin(scanner->time, 1e18) : ++scanner->counts[is_validation];
    json_auto_t *made = json_pack(
        "{ss sI sO so*}", "group", is_validation ? "validation" : "training", "step", step,
        "metrics", values, "time", patterns->clock ? json_real(scanner->time) : NULL);
    scanner->hooks.on_report(scanner->hooks.context, made);
}

static void end_line(struct scanner *scanner, struct line *line, bool by_return)
{
    const struct patterns *patterns = scanner->patterns;
    json_auto_t *values = NULL;
    for (size_t i = 0; i < patterns->count && line->size; i++) {
        const struct pattern *pattern = &patterns->all[i];
        if (pattern->metric ? !scanner->hooks.on_report : scanner->matched[i])
            continue;
        int groups = pcre2_match(pattern->code, (PCRE2_SPTR)line->text, line->size, 0, 0,
                                 patterns->match, NULL);
        if (groups >= 0 && pattern->metric) {
            values = values ? values : json_object();
            json_object_set_new(values, pattern->metric, captured_number(patterns, line, groups));
        } else if (groups >= 0) {
            scanner->matched[i] = true;
            scanner->hooks.on_policy(scanner->hooks.context, pattern->policy);
        }
    }
    if (values)
        report(scanner, values, line->redrawn);
    line->size = 0;
    line->colour = PLAIN;
    line->redrawn = by_return;
}

void scanner_feed(struct scanner *scanner, int fd, const char *bytes, size_t size)
{
    for (size_t i = 0; scanner && i < size; i++) {
        struct line *line = &scanner->lines[fd - 1];
        char byte = bytes[i];
        if (byte == '\n' || byte == '\r')
            end_line(scanner, line, byte == '\r');
        else if (byte == '\033')
            line->colour = AFTER_ESCAPE;
        else if (line->colour == AFTER_ESCAPE)
            line->colour = byte == '[' ? IN_SEQUENCE : PLAIN;
        else if (line->colour == IN_SEQUENCE)
            line->colour = byte >= '@' ? PLAIN : IN_SEQUENCE;
        else
            line->text[line->size++] = byte;
        if (line->size == LINE_BYTES_MAX)
            end_line(scanner, line, false);
    }
}

void scanner_destroy(struct scanner *scanner)
{
    if (!scanner)
        return;
    end_line(scanner, &scanner->lines[0], false);
    end_line(scanner, &scanner->lines[1], false);
    json_decref(scanner->shown);
    free(scanner->matched);
    free(scanner);
}
