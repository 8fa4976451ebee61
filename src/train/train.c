/* The loop over workloads. */
#include "train/trainer.h"

#include <math.h>

/* 1 if the ranks have agreed to stop. */
static int check_stop(struct trainer *trainer)
{
    int stop = dettrain_should_stop(trainer->run);
    if (stop > 0)
        dettrain_sequencer_stop(trainer->sequencer);
    return stop;
}

static int train(struct trainer *trainer, int64_t step, int64_t until)
{
    int64_t records = 0;
    if (metrics_reset(trainer) < 0)
        return -1;
    for (int stop = 0; !stop && step < until; step++) {
        int64_t taken = step_train(trainer, step);
        if (taken < 0)
            return -1;
        records += taken;
        stop = check_stop(trainer);
        if (stop < 0)
            return -1;
    }
    dettrain_sequencer_trained(trainer->sequencer, step);
    return metrics_report(trainer, &trainer->training_metrics, step, records, NULL);
}

/* A stop abandons the validation; the resumed trial does it again. */
static int validate(struct trainer *trainer, int64_t step)
{
    int64_t batches =
        trainer->info->test ? 1 : dettrain_shard_steps_per_epoch(&trainer->validation_shard);
    int64_t records = 0;
    if (metrics_reset(trainer) < 0)
        return -1;
    for (int64_t batch = 0; batch < batches; batch++) {
        int stop = check_stop(trainer);
        if (stop != 0)
            return stop;
        int64_t taken = step_validate(trainer, step, batch);
        if (taken < 0)
            return -1;
        records += taken;
    }
    double metric = NAN;
    if (metrics_report(trainer, &trainer->validation_metrics, step, records, &metric) < 0)
        return -1;
    dettrain_sequencer_validated(trainer->sequencer, metric);
    return 0;
}

/* Gradients that were being aggregated are not saved but computed again. The weights have not
 * changed since, so the result is the same, and it fits any number of ranks. */
static int recover_aggregated(struct trainer *trainer)
{
    int64_t resumed = dettrain_sequencer_next(trainer->sequencer).step;
    for (int64_t step = resumed - resumed % trainer->batches_per_update; step < resumed; step++)
        if (step_train(trainer, step) < 0)
            return -1;
    return 0;
}

static int run_workloads(struct trainer *trainer)
{
    int result =
        dettrain_set_total_steps(trainer->run, dettrain_sequencer_total_steps(trainer->sequencer));
    while (result >= 0) {
        struct dettrain_workload next = dettrain_sequencer_next(trainer->sequencer);
        switch (next.kind) {
        case DETTRAIN_TRAIN:
            result = train(trainer, next.step, next.until);
            break;
        case DETTRAIN_VALIDATE:
            result = validate(trainer, next.step);
            break;
        case DETTRAIN_CHECKPOINT:
            result = checkpoint_save(trainer, next.step, next.save_flags);
            dettrain_sequencer_saved(trainer->sequencer);
            break;
        case DETTRAIN_TERMINATE:
            return 0;
        }
    }
    return -1;
}

int dettrain_train(struct dettrain *run, const struct dettrain_model *model)
{
    struct trainer trainer = {.run = run, .info = dettrain_info(run), .model = model};
    enum dettrain_verdict verdict;
    bool failed = trainer_open(&trainer, &verdict) < 0 || checkpoint_load(&trainer, &verdict) < 0 ||
                  recover_aggregated(&trainer) < 0 || run_workloads(&trainer) < 0;
    if (failed)
        dettrain_give_up(run, verdict, dettrain_error());
    trainer_close(&trainer, failed);
    return failed ? -1 : 0;
}
