#include "cli/options.h"

#include "util/alloc.h"

#include <assert.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { OPTIONS_MAX = 15, FIRST_LONG_CODE = 256 };

static void print_help(const char *usage, const struct cli_option *options)
{
    printf("Usage: dettrain %s [OPTION]...\n\n", usage);
    for (const struct cli_option *option = options; option->name; option++) {
        AUTO_FREE char *spelling =
            option->letter ? xformat("-%c, ", option->letter) : xstrdup("    ");
        xappend(&spelling, "--%s %s", option->name, option->argument ? option->argument : "");
        printf("  %-22s %s\n", spelling, option->help);
    }
}

static void take(const struct cli_option *option)
{
    if (option->flag) {
        *option->flag = true;
    } else if (option->value) {
        *option->value = optarg;
    } else if (option->values) {
        const char **end = *option->values;
        while (*end)
            end++;
        *end = optarg;
    }
}

const char *options_parse(int argc, char **argv, const char *usage,
                          const struct cli_option *options, struct error *err)
{
    struct option table[OPTIONS_MAX + 2] = {{"help", no_argument, NULL, 'h'}};
    AUTO_FREE char *letters = xstrdup(":h");
    for (int i = 0; options[i].name; i++) {
        const struct cli_option *option = &options[i];
        assert(i < OPTIONS_MAX);
        table[i + 1] = (struct option){option->name, option->flag ? no_argument : required_argument,
                                       NULL, option->letter ? option->letter : FIRST_LONG_CODE + i};
        if (option->letter)
            xappend(&letters, "%c%s", option->letter, option->flag ? "" : ":");
        if (option->values)
            *option->values = xcalloc((size_t)argc + 1, sizeof **option->values);
    }

    for (int code; (code = getopt_long(argc, argv, letters, table, NULL)) != -1;) {
        if (code == 'h') {
            print_help(usage, options);
            exit(STATUS_DONE);
        }
        if (code == ':' || code == '?') {
            error_set(err, "%s %s; --help lists the options", argv[optind - 1],
                      code == ':' ? "needs a value" : "is not a valid option");
            return NULL;
        }
        for (int i = 0; options[i].name; i++)
            if (table[i + 1].val == code)
                take(&options[i]);
    }
    if (optind == argc - 1)
        return argv[optind];
    if (optind < argc)
        error_set(err, "unexpected argument %s; usage: dettrain %s", argv[optind + 1], usage);
    else
        error_set(err, "usage: dettrain %s", usage);
    return NULL;
}

char *options_quote(char **words)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_";
    char *line = xstrdup("dettrain");
    for (; *words; words++) {
        const char *quote = **words && !(*words)[strspn(*words, plain)] ? "" : "'";
        xappend(&line, " %s", quote);
        for (const char *at = *words; *at;) {
            int length = (int)strcspn(at, "'");
            xappend(&line, "%.*s%s", length, at, at[length] ? "'\\''" : "");
            at += length + (at[length] != '\0');
        }
        xappend(&line, "%s", quote);
    }
    return line;
}

int options_number(const char *text, const char *option, int *number, struct error *err)
{
    char *end;
    long value = text ? strtol(text, &end, 10) : -1;
    *number = (int)value;
    if (text && (value < 0 || value > INT_MAX || end == text || *end))
        return error_set(err, "%s takes a number, not %s", option, text);
    return 0;
}
