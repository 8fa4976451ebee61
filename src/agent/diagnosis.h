/* Reading the signs of why a worker ended. */
#ifndef AGENT_DIAGNOSIS_H
#define AGENT_DIAGNOSIS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TAIL_BYTES = 8 << 10 };

/* The end of a worker's stderr, as a string. */
struct tail {
    char text[TAIL_BYTES + 1];
    size_t size;
};

void tail_add(struct tail *tail, const char *bytes, size_t size);

/* Its last few lines, as a terminal would show them. The caller frees them. */
char *tail_excerpt(const struct tail *tail);

/* Whether its last words only say that another rank is gone. */
bool diagnosis_lost_peer(const char *last_words);

/* Whether they are an uncaught Python exception. */
bool diagnosis_has_traceback(const struct tail *tail);

/* How many processes the kernel has killed for memory: in our cgroup if it tells, else on the node.
 */
int64_t diagnosis_memory_kills(void);

/* Evidence of running out of memory, as a clause; or NULL. */
const char *diagnosis_memory(const char *last_words, int wait_status, int64_t memory_kills_before);

#endif
