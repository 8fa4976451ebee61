/* What is left of a tree whose keeper was killed. As a subreaper, the agent inherits it. */
#ifndef AGENT_STRAYS_H
#define AGENT_STRAYS_H

#include <stdbool.h>
#include <sys/types.h>

/* Call it before starting a keeper. */
void strays_expect(void);

/* Kills one generation of them. Returns true once none is left, and the dead `keeper` has none to
 * pass on. */
bool strays_clear(pid_t keeper);

#endif
