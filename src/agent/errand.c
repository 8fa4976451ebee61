#include "agent/errand.h"

#include "agent/keeper.h"
#include "loop/child.h"
#include "loop/loop.h"
#include "util/alloc.h"

#include <signal.h>
#include <sys/mman.h>

enum { OUTPUT_BYTES_MAX = 256 << 10 };

struct errand {
    struct keeper *keeper; /* NULL if it did not start */
    struct watch *limit;
    int output_fd;
    int wait_status;
    struct error err;
    errand_fn *done;
    void *context;
};

static void on_program_exit(void *context, const struct keeper_exit *exit)
{
    struct errand *errand = context;
    if (exit->unstartable)
        error_set(&errand->err, "%s", exit->unstartable);
    else
        errand->wait_status = exit->wait_status;
}

static void finish(void *context)
{
    struct errand *errand = context;
    AUTO_FREE char *output = xmalloc(OUTPUT_BYTES_MAX + 1);
    ssize_t size = pread(errand->output_fd, output, OUTPUT_BYTES_MAX, 0);
    output[size < 0 ? 0 : size] = '\0';
    errand->done(errand->context, errand->wait_status,
                 errand->wait_status == -1 ? errand->err.text : output);
    release_descriptor(&errand->output_fd);
    watch_destroy(errand->limit);
    free(errand);
}

void errand_kill(struct errand *errand)
{
    if (errand && errand->keeper)
        keeper_signal(errand->keeper, SIGKILL);
}

static void on_limit(void *context)
{
    struct errand *errand = context;
    if (errand->keeper)
        errand_kill(errand);
    else
        finish(errand);
}

struct errand *errand_start(const json_t *argv, const json_t *env, double limit_s, errand_fn *done,
                            void *context)
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = (struct errand){.limit = watch_timer(on_limit, errand),
                              .output_fd = memfd_create("dettrain-errand", MFD_CLOEXEC),
                              .wait_status = -1,
                              .done = done,
                              .context = context};
    json_auto_t *own_env = env ? NULL : child_environment();
    struct keeper_spec spec = {.argv = argv,
                               .env = env ? env : own_env,
                               .stdio = {-1, errand->output_fd, errand->output_fd},
                               .extra_fd = -1,
                               .on_exit = on_program_exit,
                               .on_empty = finish,
                               .context = errand};
    errand->keeper = keeper_start(&spec, &errand->err);
    watch_after(errand->limit, errand->keeper ? limit_s : 0);
    return errand;
}
