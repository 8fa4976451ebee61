#include "engine.h"

#include "util/alloc.h"

#include <math.h>
#include <ucontext.h>
#include <utlist.h>

enum { STACK_BYTES = 128 << 10 };

static const double HANDOVER_S = 1e-4;

/* These outlive seeds, as making one costs more than most work does. */
struct coroutine {
    ucontext_t context;
    struct coroutine *next;
    char stack[STACK_BYTES];
};

struct task {
    action_fn *work, *done;
    void *context;
    struct task *next;
};

struct lane {
    struct host *host;
    struct task *tasks;
    struct coroutine *coroutine; /* while the first task's work is under way */
    struct timer begin, resume, finish;
};

static ucontext_t scheduler;
static struct coroutine *spares;
static struct lane *current;

static void work_for_ever(void)
{
    for (;;) {
        current->tasks->work(current->tasks->context);
        struct coroutine *coroutine = current->coroutine;
        current->coroutine = NULL;
        LL_PREPEND(spares, coroutine);
        timer_after(&current->finish, between(0, HANDOVER_S));
        swapcontext(&coroutine->context, &scheduler);
    }
}

static void add_spare(void)
{
    struct coroutine *coroutine = xcalloc(1, sizeof *coroutine);
    getcontext(&coroutine->context);
    coroutine->context.uc_stack = (stack_t){.ss_sp = coroutine->stack, .ss_size = STACK_BYTES};
    makecontext(&coroutine->context, work_for_ever, 0);
    LL_PREPEND(spares, coroutine);
}

static void resume(void *lane)
{
    current = lane;
    swapcontext(&scheduler, &current->coroutine->context);
    current = NULL;
}

static void begin(void *context)
{
    struct lane *lane = context;
    if (!spares)
        add_spare();
    lane->coroutine = spares;
    spares = spares->next;
    resume(lane);
}

static void finish(void *context)
{
    struct lane *lane = context;
    struct task *task = lane->tasks;
    lane->tasks = task->next;
    if (lane->tasks)
        timer_after(&lane->begin, 0);
    if (task->done)
        task->done(task->context);
}

struct lane *lane_for(struct host *host)
{
    struct lane *lane = allocate(sizeof *lane, NULL);
    *lane = (struct lane){.host = host,
                          .begin = timer_for(host, begin, lane),
                          .resume = timer_for(NULL, resume, lane),
                          .finish = timer_for(host, finish, lane)};
    return lane;
}

void lane_add(struct lane *lane, action_fn *work, action_fn *done, void *context)
{
    struct task *task = allocate(sizeof *task, NULL);
    *task = (struct task){work, done, context, NULL};
    if (!lane->tasks)
        timer_after(&lane->begin, 0);
    LL_APPEND(lane->tasks, task);
}

bool lane_is_busy(const struct lane *lane)
{
    return lane->tasks;
}

struct host *lane_host(void)
{
    return current->host;
}

void lane_sleep(double delay_s)
{
    const struct host *host = current->host;
    do {
        if (!skip_time(delay_s)) {
            timer_after(&current->resume, delay_s);
            swapcontext(&current->coroutine->context, &scheduler);
        }
        delay_s = fmax(host->paused_until_s, host->stalled_until_s) - now_s();
    } while (delay_s > 0 && !host->dead);
}
