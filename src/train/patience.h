/* How to wait for what can only be polled. */
#ifndef TRAIN_PATIENCE_H
#define TRAIN_PATIENCE_H

#include "train/backend.h"
#include "util/clock.h"

#include <sched.h>

/* Call between polls. It spins at first, then offers the core to ranks that may share it, and at
 * last sleeps. Fails once the wait for `what` has lasted too long. */
static inline int keep_waiting(const struct backend *backend, double since_s, const char *what)
{
    const double yield_after_s = 20e-6, sleep_after_s = 20e-3, sleep_s = 50e-6;
    const struct backend_settings *settings = &backend->settings;
    double waited_s = clock_steady_s() - since_s;
    if (waited_s > settings->timeout_s && settings->info.size > 1)
        return settings->set_error(
            "%s did not finish within timeouts.collective (%g s): another rank is stuck or gone",
            what, settings->timeout_s);
    if (waited_s > sleep_after_s)
        clock_sleep(sleep_s);
    else if (waited_s > yield_after_s)
        sched_yield();
    return 0;
}

#endif
