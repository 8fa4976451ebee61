/* The one error idiom: return -1 or NULL, and leave a message for the user in a struct error. */
#ifndef UTIL_ERROR_H
#define UTIL_ERROR_H

#include <stdbool.h>

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

/* The exit statuses of every command. */
enum { STATUS_DONE = 0, STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_STOPPED = 75 };

struct error {
    char text[2048];
};

/* `err` may be NULL, and its old text may be an argument. errno is preserved. */
void error_format(struct error *err, bool with_errno, const char *format, ...) PRINTF_LIKE(3, 4);

static inline int error_result(void)
{
    return -1;
}

/* Both give -1, in a way that static analysis can see. error_sys appends what errno means. */
#define error_set(err, ...) (error_format(err, false, __VA_ARGS__), error_result())
#define error_sys(err, ...) (error_format(err, true, __VA_ARGS__), error_result())

#endif
