#include "loop/lane.h"

#include "loop/loop.h"
#include "util/alloc.h"
#include "util/say.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <utlist.h>

struct task {
    lane_fn *work, *done;
    void *job;
    struct task *prev, *next;
};

struct lane {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct task *waiting, *finished; /* these two and `closing` are under the lock */
    bool closing;

    int wake_fd;
    struct watch *wake;
    int unfinished;
    lane_fn *on_progress;
    void *context;
};

static void *serve(void *argument)
{
    struct lane *lane = argument;
    pthread_mutex_lock(&lane->lock);
    while (!lane->closing) {
        struct task *task = lane->waiting;
        if (!task) {
            pthread_cond_wait(&lane->changed, &lane->lock);
            continue;
        }
        DL_DELETE(lane->waiting, task);
        pthread_mutex_unlock(&lane->lock);
        task->work(task->job);
        pthread_mutex_lock(&lane->lock);
        DL_APPEND(lane->finished, task);
        eventfd_write(lane->wake_fd, 1);
    }
    pthread_mutex_unlock(&lane->lock);
    return NULL;
}

static void collect(void *context)
{
    struct lane *lane = context;
    eventfd_t count;
    eventfd_read(lane->wake_fd, &count);
    pthread_mutex_lock(&lane->lock);
    struct task *finished = lane->finished;
    lane->finished = NULL;
    pthread_mutex_unlock(&lane->lock);

    struct task *task;
    struct task *next;
    DL_FOREACH_SAFE(finished, task, next) {
        lane->unfinished--;
        task->done(task->job);
        free(task);
    }
    if (lane->on_progress)
        lane->on_progress(lane->context);
}

struct lane *lane_create(void)
{
    struct lane *lane = xmalloc(sizeof *lane);
    *lane = (struct lane){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER,
                          .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = lane->wake_fd < 0 ? errno : pthread_create(&lane->thread, NULL, serve, lane);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause) {
        say_through(NULL, NULL);
        say("cannot start a thread: %s", strerror(cause));
        exit(STATUS_FAILED);
    }
    lane->wake = watch_readable(lane->wake_fd, collect, lane);
    return lane;
}

void lane_submit(struct lane *lane, lane_fn *work, lane_fn *done, void *job)
{
    struct task *task = xmalloc(sizeof *task);
    *task = (struct task){.work = work, .done = done, .job = job};
    lane->unfinished++;
    pthread_mutex_lock(&lane->lock);
    DL_APPEND(lane->waiting, task);
    pthread_mutex_unlock(&lane->lock);
    pthread_cond_signal(&lane->changed);
}

bool lane_is_idle(const struct lane *lane)
{
    return lane->unfinished == 0;
}

void lane_on_progress(struct lane *lane, lane_fn *fn, void *context)
{
    lane->on_progress = fn;
    lane->context = context;
}

void lane_destroy(struct lane *lane)
{
    if (!lane || !lane_is_idle(lane))
        return;
    pthread_mutex_lock(&lane->lock);
    lane->closing = true;
    pthread_mutex_unlock(&lane->lock);
    pthread_cond_signal(&lane->changed);
    pthread_join(lane->thread, NULL);
    watch_destroy(lane->wake);
    close(lane->wake_fd);
    free(lane);
}
