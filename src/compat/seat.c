#include "compat/seat.h"

#include "cluster/process.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

/* Beats are quick while the other nodes are likely to be looking. */
enum { QUICK_BEAT_MS = 100, QUICK_BEATS = 50, SLOW_BEAT_MS = 1000, RECORD_BYTES_MAX = 1 << 16 };
static const double SILENCE_S = 10, LOOK_PERIOD_S = 0.05;

struct seat {
    char *path;
    json_t *record;
    _Atomic(char *) dir;
    atomic_bool leaving;
    int wake_fd;
    pthread_t thread;
};

char *seat_nonce(void)
{
    uint64_t bits;
    if (getentropy(&bits, sizeof bits) < 0)
        bits = (uint64_t)(clock_wall_s() * 1000) << 22 | (uint64_t)getpid();
    return xformat("%016" PRIx64, bits);
}

static json_t *read_record(const char *path)
{
    file_refresh_parent(path);
    AUTO_FREE char *text = file_read_own(path, RECORD_BYTES_MAX, NULL, NULL);
    return text ? json_loads(text, 0, NULL) : NULL;
}

static int write_record(const char *path, const json_t *record, int flags, struct error *err)
{
    AUTO_FREE char *text = json_to_text(record, 0);
    return file_publish(path, text, strlen(text), flags, err);
}

static bool is_held_by(const char *path, const json_t *record)
{
    json_auto_t *found = read_record(path);
    return found && json_text_is(found, "nonce", json_text_at(record, "nonce"));
}

static void *keep_beating(void *context)
{
    struct seat *seat = context;
    struct pollfd wake = {.fd = seat->wake_fd, .events = POLLIN};
    for (int64_t beat = 1;; beat++) {
        if (poll(&wake, 1, beat < QUICK_BEATS ? QUICK_BEAT_MS : SLOW_BEAT_MS) > 0)
            eventfd_read(seat->wake_fd, &(eventfd_t){0});
        bool leaving = atomic_load(&seat->leaving);
        bool ours = is_held_by(seat->path, seat->record);
        json_object_set_new(seat->record, "beat", json_integer(beat));
        const char *dir = atomic_load(&seat->dir);
        if (dir)
            json_object_set_new(seat->record, "dir", json_string(dir));
        if (ours && leaving)
            unlink(seat->path);
        else if (ours)
            write_record(seat->path, seat->record, 0, NULL);
        if (leaving)
            return NULL;
    }
}

/* Of those who find a seat abandoned, only the holder of a second seat, named after the dead
 * record, may replace it. That one can be abandoned in turn. */
static int replace(const char *path, const json_t *record, const json_t *abandoned,
                   struct error *err)
{
    AUTO_FREE char *turn_path = xformat("%s.%.16s", path, json_text_at(abandoned, "nonce"));
    bool alive;
    json_auto_t *rival = seat_holder(turn_path, &alive);
    struct seat *turn = seat_take(turn_path, record, alive ? NULL : rival, err);
    if (!turn)
        return -1;
    bool unchanged = is_held_by(path, abandoned);
    int result = unchanged ? write_record(path, record, 0, err) : -1;
    int cause = unchanged ? errno : EEXIST;
    seat_destroy(turn);
    errno = cause;
    return result;
}

struct seat *seat_take(const char *path, const json_t *record, const json_t *abandoned,
                       struct error *err)
{
    if ((abandoned ? replace(path, record, abandoned, err)
                   : write_record(path, record, FILE_EXCLUSIVE, err)) < 0)
        return NULL;
    struct seat *seat = xmalloc(sizeof *seat);
    *seat = (struct seat){.path = xstrdup(path),
                          .record = json_deep_copy(record),
                          .wake_fd = eventfd(0, EFD_CLOEXEC)};
    /* Signals are for the loop's thread. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = seat->wake_fd < 0 ? errno : pthread_create(&seat->thread, NULL, keep_beating, seat);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!cause)
        return seat;
    unlink(path);
    release_descriptor(&seat->wake_fd);
    json_decref(seat->record);
    free(seat->path);
    free(seat);
    errno = cause;
    error_sys(err, "cannot hold %s", path);
    return NULL;
}

json_t *seat_holder(const char *path, bool *alive)
{
    json_t *record = read_record(path);
    enum process_fate fate = record ? process_fate(record) : PROCESS_DEAD;
    double deadline_s = clock_steady_s() + SILENCE_S;
    while (fate == PROCESS_ELSEWHERE && clock_steady_s() < deadline_s) {
        clock_sleep(LOOK_PERIOD_S);
        json_t *later = read_record(path);
        if (!json_equal(later, record))
            fate = later ? PROCESS_ALIVE : PROCESS_DEAD;
        json_decref(record);
        record = later;
    }
    *alive = fate == PROCESS_ALIVE;
    return record;
}

json_t *seat_any_living(const json_t *paths)
{
    json_auto_t *doubtful = json_object();
    JSON_EACH(path, paths) {
        json_auto_t *record = read_record(json_string_value(path));
        enum process_fate fate = record ? process_fate(record) : PROCESS_DEAD;
        if (fate == PROCESS_ALIVE)
            return json_incref(record);
        if (fate == PROCESS_ELSEWHERE)
            json_object_set_nocheck(doubtful, json_string_value(path), record);
    }
    double deadline_s = clock_steady_s() + SILENCE_S;
    while (json_object_size(doubtful) && clock_steady_s() < deadline_s) {
        clock_sleep(QUICK_BEAT_MS / 1000.0);
        const char *path;
        json_t *earlier;
        json_object_foreach(doubtful, path, earlier) {
            json_auto_t *record = read_record(path);
            if (record && !json_equal(record, earlier))
                return json_incref(record);
        }
    }
    return NULL;
}

void seat_note_dir(struct seat *seat, const char *dir)
{
    if (atomic_load(&seat->dir))
        return;
    atomic_store(&seat->dir, xstrdup(dir));
    eventfd_write(seat->wake_fd, 1);
}

void seat_vacate(struct seat *seat)
{
    atomic_store(&seat->leaving, true);
    eventfd_write(seat->wake_fd, 1);
}

void seat_destroy(struct seat *seat)
{
    if (!seat)
        return;
    seat_vacate(seat);
    pthread_join(seat->thread, NULL);
    close(seat->wake_fd);
    free(atomic_load(&seat->dir));
    json_decref(seat->record);
    free(seat->path);
    free(seat);
}
