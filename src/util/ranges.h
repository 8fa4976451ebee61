#ifndef UTIL_RANGES_H
#define UTIL_RANGES_H

#include <stdbool.h>

/* Such as "rank 3" or "ranks 1-3, 7", cut short if long; NULL if none is chosen. The caller frees
 * it. */
char *ranges_name(const char *noun, const bool *chosen, int count);

#endif
