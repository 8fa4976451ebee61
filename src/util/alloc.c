#include "util/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *checked(void *memory)
{
    if (!memory) {
        fputs("dettrain: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return checked(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size));
}

void *xreallocarray(void *memory, size_t count, size_t size)
{
    return checked(reallocarray(memory, count ? count : 1, size));
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

PRINTF_LIKE(1, 0) static char *format_list(const char *format, va_list args)
{
    char *text;
    return checked(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xformat(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = format_list(format, args);
    va_end(args);
    return text;
}

void xappend(char **text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *tail = format_list(format, args);
    va_end(args);
    size_t used = *text ? strlen(*text) : 0;
    size_t added = strlen(tail) + 1;
    *text = xreallocarray(*text, used + added, 1);
    memcpy(*text + used, tail, added);
    free(tail);
}

void *xgrow(void *array, size_t count, size_t size)
{
    bool at_power_of_two = (count & (count - 1)) == 0;
    return at_power_of_two ? xreallocarray(array, count * 2, size) : array;
}
