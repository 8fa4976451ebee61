/* Copying checkpoints to an object store: one at a time, oldest first, behind the training. */
#include "config/storage.h"
#include "control/internal.h"
#include "util/json.h"

#include <math.h>

/* Once the training is over, the allocation is not held for a store that is down. */
enum { FINAL_TRIES_MAX = 4 };
static const double PAUSE_MAX_S = 120;

void uploads_add(struct controller *controller, const struct trial *trial, const json_t *checkpoint)
{
    if (uploads_is_pending(controller, checkpoint))
        json_array_append_new(
            controller->uploads.queue,
            json_pack("{si sO}", "trial", trial->id, "name", json_at(checkpoint, "name")));
}

bool uploads_is_pending(const struct controller *controller, const json_t *checkpoint)
{
    return storage_is_remote(controller->experiment->config) &&
           !json_true_at(checkpoint, "uploaded") && !json_true_at(checkpoint, "damaged");
}

void uploads_open(struct controller *controller)
{
    for (int i = 0; i < controller->state->trial_count; i++)
        JSON_EACH(checkpoint, controller->state->trials[i]->checkpoints)
            uploads_add(controller, controller->state->trials[i], checkpoint);
}

void uploads_advance(struct controller *controller)
{
    struct uploads *uploads = &controller->uploads;
    if (uploads->active || !json_array_size(uploads->queue) || controller->now_s < uploads->after_s)
        return;
    uploads->active = true;
    emit_command(controller, "upload", json_copy(json_array_get(uploads->queue, 0)));
}

void uploads_on_uploaded(struct controller *controller, const json_t *event)
{
    struct uploads *uploads = &controller->uploads;
    uploads->active = false;
    if (json_at(event, "error")) {
        double pause_s = fmin(ldexp(0.5, uploads->failures++), PAUSE_MAX_S);
        uploads->final_failures += !controller->jobs;
        uploads->after_s =
            controller->now_s + (controller->jobs ? pause_s : uploads->final_failures);
        emit_say(controller, "an upload failed, and will be tried again: %s",
                 json_text_at(event, "error"));
        return;
    }
    uploads->failures = 0;
    json_t *which = json_copy(json_array_get(uploads->queue, 0));
    struct trial *trial = state_trial(controller->state, json_int_at(which, "trial"));
    json_array_remove(uploads->queue, 0);
    emit_record(controller, "checkpoint_uploaded", which);
    retention_apply(controller, trial);
}

bool uploads_are_over(const struct controller *controller)
{
    const struct uploads *uploads = &controller->uploads;
    return !json_array_size(uploads->queue) || controller->stop_reason ||
           uploads->final_failures >= FINAL_TRIES_MAX;
}
