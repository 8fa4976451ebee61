#include "agent/patterns.h"

#include "config/policies.h"
#include "util/alloc.h"
#include "util/json.h"

enum { LINE_BYTES_MAX = 64 << 10 };

struct patterns {
    const json_t *policies;
    pcre2_code **compiled;
    pcre2_match_data *match;
};

struct line {
    char text[LINE_BYTES_MAX];
    size_t size;
    enum { PLAIN, AFTER_ESCAPE, IN_SEQUENCE } colour;
};

struct scanner {
    struct patterns *patterns;
    void (*on_policy)(void *context, const json_t *policy);
    void *context;
    bool *matched;
    struct line lines[2];
};

struct patterns *patterns_create(const struct experiment *experiment)
{
    const json_t *policies = json_at(experiment->config, "log_policies");
    if (json_array_size(policies) == 0)
        return NULL;
    struct patterns *patterns = xmalloc(sizeof *patterns);
    *patterns =
        (struct patterns){policies, xcalloc(json_array_size(policies), sizeof(pcre2_code *)),
                          pcre2_match_data_create(2, NULL)};
    JSON_EACH(policy, policies) {
        patterns->compiled[policy_index] = pattern_compile(json_text_at(policy, "pattern"), NULL);
        pcre2_jit_compile(patterns->compiled[policy_index], PCRE2_JIT_COMPLETE);
    }
    return patterns;
}

void patterns_destroy(struct patterns *patterns)
{
    if (!patterns)
        return;
    for (size_t i = 0; i < json_array_size(patterns->policies); i++)
        pcre2_code_free(patterns->compiled[i]);
    pcre2_match_data_free(patterns->match);
    free(patterns->compiled);
    free(patterns);
}

struct scanner *scanner_create(struct patterns *patterns,
                               void (*on_policy)(void *context, const json_t *policy),
                               void *context)
{
    if (!patterns)
        return NULL;
    struct scanner *scanner = xcalloc(1, sizeof *scanner);
    scanner->patterns = patterns;
    scanner->on_policy = on_policy;
    scanner->context = context;
    scanner->matched = xcalloc(json_array_size(patterns->policies), sizeof(bool));
    return scanner;
}

static void end_line(struct scanner *scanner, struct line *line)
{
    const struct patterns *patterns = scanner->patterns;
    JSON_EACH(policy, line->size ? patterns->policies : NULL) {
        if (scanner->matched[policy_index] ||
            pcre2_match(patterns->compiled[policy_index], (PCRE2_SPTR)line->text, line->size, 0, 0,
                        patterns->match, NULL) < 0)
            continue;
        scanner->matched[policy_index] = true;
        scanner->on_policy(scanner->context, policy);
    }
    line->size = 0;
    line->colour = PLAIN;
}

void scanner_feed(struct scanner *scanner, int fd, const char *bytes, size_t size)
{
    for (size_t i = 0; scanner && i < size; i++) {
        struct line *line = &scanner->lines[fd - 1];
        char byte = bytes[i];
        if (byte == '\n' || byte == '\r')
            end_line(scanner, line);
        else if (byte == '\033')
            line->colour = AFTER_ESCAPE;
        else if (line->colour == AFTER_ESCAPE)
            line->colour = byte == '[' ? IN_SEQUENCE : PLAIN;
        else if (line->colour == IN_SEQUENCE)
            line->colour = byte >= '@' ? PLAIN : IN_SEQUENCE;
        else
            line->text[line->size++] = byte;
        if (line->size == LINE_BYTES_MAX)
            end_line(scanner, line);
    }
}

void scanner_destroy(struct scanner *scanner)
{
    if (!scanner)
        return;
    end_line(scanner, &scanner->lines[0]);
    end_line(scanner, &scanner->lines[1]);
    free(scanner->matched);
    free(scanner);
}
