/* One verdict for an attempt: the failure that explains the others, and what followed from it. */
#include "control/internal.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/ranges.h"

#include <string.h>

/* A rank that only lost a peer is evidence of a failure elsewhere, which gets this long to show. */
static const double CAUSE_PATIENCE_S = 3;

void verdict_add(struct controller *controller, struct job *job, enum outcome outcome, int agent,
                 const json_t *failure)
{
    if (outcome <= job->outcome)
        return;
    job->outcome = outcome;
    json_decref(job->failure);
    job->failure = json_pack("{si ss ss sO*}", "rank", json_int_at(failure, "rank"), "host",
                             host_of(controller, agent), "reason", json_text_at(failure, "reason"),
                             "stderr", json_at(failure, "stderr"));
    if (outcome == OUTCOME_PEER_LOST)
        job->kill_at_s = controller->now_s + CAUSE_PATIENCE_S;
    else
        attempt_kill(controller, job);
}

static void set_fate(struct job *job, json_int_t rank, enum fate fate)
{
    if (rank >= 0 && (size_t)rank < json_array_size(job->trial->slots) && !job->fates[rank])
        job->fates[rank] = fate;
}

void verdict_on_failure(struct controller *controller, struct job *job, const json_t *event)
{
    enum outcome outcome = json_text_is(event, "verdict", "invalid")     ? OUTCOME_INVALID
                           : json_text_is(event, "verdict", "bad_input") ? OUTCOME_BAD_INPUT
                           : json_text_is(event, "verdict", "peer_lost") ? OUTCOME_PEER_LOST
                           : json_true_at(event, "primary")              ? OUTCOME_FAILED_FIRST
                                                                         : OUTCOME_FAILED;
    int rank = json_int_at(event, "rank");
    set_fate(job, rank, outcome == OUTCOME_PEER_LOST ? FATE_PEER_LOST : FATE_FAILED);
    verdict_add(controller, job, outcome, json_int_at(event, "agent"), event);
    /* Ranks that stop at an agreed step would wait for this one for ever. */
    if (json_true_at(event, "needed") && job->outcome == OUTCOME_INTERRUPTED)
        attempt_kill(controller, job);
}

void verdict_note_killed(struct job *job, const json_t *ranks)
{
    JSON_EACH(rank, ranks)
        set_fate(job, json_integer_value(rank), FATE_KILLED);
}

static const struct {
    const char *key, *phrase;
} FATES[] = {
    [FATE_FAILED] = {"also_failed", "also failed"},
    [FATE_PEER_LOST] = {"lost_peer", "lost the connection"},
    [FATE_KILLED] = {"ended_by_us", "ended by dettrain"},
};

void verdict_close(struct job *job)
{
    int size = (int)json_array_size(job->trial->slots);
    AUTO_FREE bool *chosen = xcalloc((size_t)size, sizeof *chosen);
    for (size_t fate = FATE_FAILED; fate < COUNT_OF(FATES); fate++) {
        for (int rank = 0; rank < size; rank++)
            chosen[rank] = job->fates[rank] == fate && rank != json_int_at(job->failure, "rank");
        AUTO_FREE char *ranks = ranges_name("rank", chosen, size);
        if (ranks)
            json_object_set_new(job->failure, FATES[fate].key, json_string(ranks));
    }
}

char *verdict_describe(const json_t *failure)
{
    char *text = xformat("rank %d on %s: %s", json_int_at(failure, "rank"),
                         json_text_at(failure, "host"), json_text_at(failure, "reason"));
    for (const char *line = json_text_at(failure, "stderr"), *end; *line; line = end + !!*end) {
        end = strchrnul(line, '\n');
        xappend(&text, "\n    | %.*s", (int)(end - line), line);
    }
    const char *lead = "\n  As a consequence: ";
    for (size_t fate = FATE_FAILED; fate < COUNT_OF(FATES); fate++) {
        if (json_at(failure, FATES[fate].key)) {
            xappend(&text, "%s%s %s", lead, json_text_at(failure, FATES[fate].key),
                    FATES[fate].phrase);
            lead = "; ";
        }
    }
    return text;
}
