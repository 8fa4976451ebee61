/* A library worker whose state is a running sum, different on each rank. Hyperparameters:
 *   steps          how many
 *   save_every     saves, each after a validation
 *   die_at         the last rank is killed after this step, in the first `deaths` attempts
 *   wait_at        all idle at this step, while the file "hold" exists
 *   padding        bytes added to each save
 *   give_up        a dettrain_verdict */
#include <dettrain.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct dettrain *run;

static int require(int result)
{
    if (result < 0) {
        fprintf(stderr, "counter: %s\n", dettrain_error());
        exit(1);
    }
    return result;
}

static int64_t setting(const char *name, int64_t value)
{
    require(dettrain_get_int(dettrain_hparams(run), name, &value));
    return value;
}

static void save(int64_t step, const int64_t *sum)
{
    int64_t size = setting("padding", 0);
    char *padding = calloc((size_t)size + 1, 1);
    struct dettrain_tensor tensors[] = {{"sum", "I64", 0, {0}, sum},
                                        {"padding", "U8", 1, {size}, padding}};
    require(
        dettrain_save(run, &(struct dettrain_state){step, tensors, 2, "a note"}, 0, NULL, NULL));
    free(padding);
}

static bool should_stop(int64_t step)
{
    if (step != setting("wait_at", -1))
        return require(dettrain_should_stop(run));
    printf("waiting\n");
    for (char waits = 1; waits; usleep(2000)) {
        if (require(dettrain_should_stop(run)))
            return true;
        waits = access("hold", F_OK) == 0;
        require(dettrain_broadcast(run, DETTRAIN_GLOBAL, &waits, 1));
    }
    return false;
}

int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    require((run = dettrain_init()) ? 0 : -1);
    const struct dettrain_info *info = dettrain_info(run);
    if (setting("give_up", -1) >= 0) {
        dettrain_give_up(run, (enum dettrain_verdict)setting("give_up", 0), "a reason of its own");
        return 1;
    }
    struct dettrain_state state;
    int64_t sum = 0;
    if (require(dettrain_restore(run, &state)) && state.tensor_count)
        memcpy(&sum, state.tensors[0].data, sizeof sum);
    int64_t step = state.step;
    printf("from %ld\n", step);

    while (step < setting("steps", 10)) {
        sum += ++step * (info->rank + 1);
        require(dettrain_barrier(run, DETTRAIN_GLOBAL));
        require(dettrain_report(run, "training", step,
                                &(struct dettrain_metric){"sum", (double)sum}, 1));
        if (step == setting("die_at", -1) && info->attempt <= setting("deaths", 1) &&
            info->rank == info->size - 1)
            raise(SIGKILL);
        bool stop = should_stop(step);
        if (stop || step % setting("save_every", 1) == 0) {
            struct dettrain_metric loss = {"validation_loss", (double)labs(step - 4)};
            require(dettrain_report(run, "validation", step, &loss, 1));
            save(step, &sum);
        }
        if (stop)
            break;
    }
    printf("at %ld sum %ld\n", step, sum);
    dettrain_close(run);
    return 0;
}
