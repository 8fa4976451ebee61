/* dettrain stop. The request is a file, since a login node may have no route to the leader. */
#include "cli/commands.h"
#include "cli/reading.h"
#include "store/rundir.h"
#include "util/clock.h"
#include "util/json.h"
#include "util/say.h"

#include <errno.h>

static const double POLL_S = 0.1;

/* There is room for one request at a time. A leader, or its successor, soon takes each. */
static int post(const struct run_view *view, const json_t *request, struct error *err)
{
    double patience_s = json_double_at(view->header, "leader.lease_s");
    double deadline_s = clock_steady_s() + patience_s;
    while (rundir_post_request(view->dir, request, err) < 0) {
        if (errno != EEXIST)
            return -1;
        if (!reading_is_live(view->dir))
            break;
        if (clock_steady_s() > deadline_s)
            return error_set(err, "the leader on %s has not taken an earlier request within %g s",
                             json_text_at(view->header, "leader.host"), patience_s);
        clock_sleep(POLL_S);
    }
    return 0;
}

static int stop(const struct run_view *view, const void *context, struct error *err)
{
    int id;
    if (options_number(*(const char *const *)context, "--trial", &id, err) < 0)
        return STATUS_USAGE;
    const struct trial *trial = state_trial(view->state, id);
    if (id >= 0 && !trial) {
        error_set(err, "the run has no trial %d", id);
        return STATUS_USAGE;
    }
    if (!reading_is_live(view->dir) || (trial && trial->phase > PHASE_RUNNING)) {
        say("it is not running");
        return STATUS_DONE;
    }
    json_auto_t *request =
        json_pack("{si si}", "epoch", json_int_at(view->header, "epoch"), "trial", trial ? id : 0);
    if (post(view, request, err) < 0)
        return STATUS_FAILED;
    say("asked it to save and stop");
    return STATUS_DONE;
}

int cmd_stop(int argc, char **argv)
{
    const char *trial = NULL;
    const struct cli_option options[] = {
        {"trial", 0, "N", "stop only this trial", .value = &trial},
        {0},
    };
    return reading_run(argc, argv, "stop DIR", options, stop, &trial);
}
