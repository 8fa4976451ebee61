/* The agent's end of a paused process: the copy of itself that a Python worker leaves behind where
 * its head ends. See src/python/_dettrain_warm. */
#ifndef AGENT_PAUSED_H
#define AGENT_PAUSED_H

#include "agent/keeper.h"

struct paused;

struct paused_refusal {
    const char *reason;
    bool died;      /* rather than declined */
    bool not_ahead; /* loading a module ahead of need has proved wrong for this program */
};

/* *far_end is for the worker's KEEPER_EXTRA_FD; the caller closes it. */
struct paused *paused_create(int *far_end, struct error *err);

/* NULL unless it is known that there will be no more forks. */
const struct paused_refusal *paused_refusal(const struct paused *paused);

/* Asks for a fork that becomes the keeper at the other end of `keeper_fd`, and runs `spec`. The
 * worker that left the copy must be gone. `on_answer` is called once, later: by then there is
 * either a fork or a refusal. It may call paused_end. */
void paused_fork(struct paused *paused, const struct keeper_spec *spec, int keeper_fd,
                 void (*on_answer)(void *context), void *context);

/* Kills the process, but not its forks. Once it is gone, which may be at once, `paused` is freed
 * and `on_gone` is called. */
void paused_end(struct paused *paused, void (*on_gone)(void *context), void *context);

#endif
