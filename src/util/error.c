#include "util/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(struct error *err, bool with_errno, const char *format, ...)
{
    if (!err)
        return;
    int cause = errno;
    struct error fresh;
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.text, sizeof fresh.text, format, args);
    va_end(args);
    size_t used = strlen(fresh.text);
    if (with_errno)
        snprintf(fresh.text + used, sizeof fresh.text - used, ": %s", strerror(cause));
    *err = fresh;
    errno = cause;
}
