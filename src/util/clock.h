#ifndef UTIL_CLOCK_H
#define UTIL_CLOCK_H

#include <sys/time.h>

/* Seconds since 1970, to the millisecond: for records, never for deadlines. */
double clock_wall_s(void);

/* Seconds from an arbitrary start; never goes back. */
double clock_steady_s(void);

struct timeval clock_timeval(double seconds);

void clock_sleep(double seconds);
/* As hours:minutes:seconds. The caller frees it. */
char *clock_span_text(double seconds);

#endif
