/* Allocation that ends the program when memory runs out. The x functions are for our own programs:
 * code that is linked into a user's process checks its allocations instead. */
#ifndef UTIL_ALLOC_H
#define UTIL_ALLOC_H

#include "util/error.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define NEVER_NULL __attribute__((returns_nonnull))

void *xmalloc(size_t size) NEVER_NULL;
void *xcalloc(size_t count, size_t size) NEVER_NULL;
void *xreallocarray(void *memory, size_t count, size_t size) NEVER_NULL;
char *xstrdup(const char *text) NEVER_NULL;
char *xformat(const char *format, ...) PRINTF_LIKE(1, 2) NEVER_NULL;

/* Appends to *text, which may start as NULL. */
void xappend(char **text, const char *format, ...) PRINTF_LIKE(2, 3);

/* Makes room for element `count` of an array that only ever grows through this function. */
void *xgrow(void *array, size_t count, size_t size) NEVER_NULL;

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline void release_memory(void *variable)
{
    int cause = errno;
    free(*(void **)variable);
    errno = cause;
}

static inline void release_descriptor(const int *fd)
{
    int cause = errno;
    if (*fd >= 0)
        close(*fd);
    errno = cause;
}

/* For local variables that are released at the end of their scope. */
#define AUTO_FREE __attribute__((cleanup(release_memory)))
#define AUTO_CLOSE __attribute__((cleanup(release_descriptor)))

#endif
