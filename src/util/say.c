#include "util/say.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

static void (*current_sink)(void *context, const char *line);
static void *sink_context;

char *say_defuse(char *text, bool keep_newlines)
{
    for (char *at = text; *at; at++)
        if (iscntrl((unsigned char)*at) && !(keep_newlines && *at == '\n'))
            *at = '?';
    return text;
}

void say(const char *format, ...)
{
    char message[4096];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    char line[sizeof message + 16];
    snprintf(line, sizeof line, "dettrain: %s\n", say_defuse(message, true));
    if (current_sink)
        current_sink(sink_context, line);
    else
        fputs(line, stderr);
}

void say_through(void (*sink)(void *context, const char *line), void *context)
{
    current_sink = sink;
    sink_context = context;
}
