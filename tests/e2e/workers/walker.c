/* A library worker that takes steps together until the file "finish" exists, at any size. Its state
 * is the sum of its steps. Rank 0 appends each step to the file "path" in the trial's directory.
 *   save_every     steps between saves; it also saves when it stops, unless this is 0
 *   stuck_rank     stays in get_stuck() at step 3 of the first attempt
 *   slow_rank      is busy for a while in each step */
#include <dettrain.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { STEP_US = 10000, SLOW_STEP_US = 100000 };

static struct dettrain *run;

static int require(int result)
{
    if (result < 0) {
        fprintf(stderr, "walker: %s\n", dettrain_error());
        exit(1);
    }
    return result;
}

static int64_t setting(const char *name, int64_t value)
{
    require(dettrain_get_int(dettrain_hparams(run), name, &value));
    return value;
}

static void __attribute__((noinline)) get_stuck(void)
{
    for (;;)
        pause();
}

static void work(const struct dettrain_info *info, int64_t step)
{
    if (info->rank == setting("stuck_rank", -1) && step == 3 && info->attempt == 1)
        get_stuck();
    if (setting("slow_rank", -1) < 0)
        usleep(STEP_US);
    else if (info->rank == setting("slow_rank", -1))
        usleep(SLOW_STEP_US);
}

static void leave_footprint(const struct dettrain_info *info, int64_t step)
{
    char name[4096];
    snprintf(name, sizeof name, "%s/path", info->trial_dir);
    FILE *file = fopen(name, "a");
    if (!file)
        exit(1);
    fprintf(file, "%d %d %ld\n", info->attempt, info->size, step);
    fclose(file);
}

static void save(int64_t step, const int64_t *sum)
{
    struct dettrain_tensor tensor = {"sum", "I64", 0, {0}, sum};
    struct dettrain_state state = {step, &tensor, dettrain_info(run)->rank == 0, NULL};
    require(dettrain_save(run, &state, 0, NULL, NULL));
}

int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    require((run = dettrain_init()) ? 0 : -1);
    const struct dettrain_info *info = dettrain_info(run);
    struct dettrain_state state;
    int64_t sum = 0;
    if (require(dettrain_restore(run, &state)) && state.tensor_count)
        memcpy(&sum, state.tensors[0].data, sizeof sum);
    int64_t step = state.step;
    int64_t period = setting("save_every", 10);
    char host[256];
    gethostname(host, sizeof host);
    printf("attempt %d rank %d from %ld on %s pid %d\n", info->attempt, info->rank, step, host,
           getpid());

    for (bool last = false; !last;) {
        sum += ++step;
        work(info, step);
        last = access("finish", F_OK) == 0;
        require(dettrain_barrier(run, DETTRAIN_GLOBAL));
        require(dettrain_broadcast(run, DETTRAIN_GLOBAL, &last, sizeof last));
        struct dettrain_metric metric = {"sum", (double)sum};
        require(dettrain_report(run, "training", step, &metric, 1));
        if (info->rank == 0)
            leave_footprint(info, step);
        last |= require(dettrain_should_stop(run));
        if (period && (last || step % period == 0))
            save(step, &sum);
    }
    printf("ended at %ld\n", step);
    dettrain_close(run);
    return 0;
}
