#include "util/clock.h"

#include "util/alloc.h"

#include <math.h>
#include <sys/select.h>
#include <time.h>

static double read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double clock_wall_s(void)
{
    return round(read_clock(CLOCK_REALTIME) * 1000) / 1000;
}

double clock_steady_s(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

struct timeval clock_timeval(double seconds)
{
    double whole;
    double fraction = modf(fmax(seconds, 0), &whole);
    return (struct timeval){.tv_sec = (time_t)whole, .tv_usec = (suseconds_t)(fraction * 1e6)};
}

void clock_sleep(double seconds)
{
    struct timeval span = clock_timeval(seconds);
    select(0, NULL, NULL, NULL, &span);
}

char *clock_span_text(double seconds)
{
    long whole = lround(seconds);
    return xformat("%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
}
