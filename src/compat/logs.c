#include "compat/logs.h"

#include "compat/seat.h"
#include "loop/lane.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"
#include "util/say.h"

#include <event2/buffer.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>

enum { ERROR_BYTES_MAX = 16 << 20, LINE_BYTES_MAX = 4 << 20, BACKLOG_BYTES_MAX = 256 << 20 };

static const char *const STREAM_NAMES[] = {"stdout", "stderr"};

struct logs {
    const struct log_settings *settings;
    char *parent; /* absolute, since workers may change directory; NULL for the run directory */
    bool disabled;
    char *dir; /* this agent's own */
    size_t backlog;
    bool complained;

    /* The lane's: the failure that is in our own TORCHELASTIC_ERROR_FILE. */
    char *error_file;
    int error_attempt;
    double error_time_s;
};

struct log_stream {
    bool kept, filtered;
    int fd;
    struct evbuffer *line; /* not yet searched for the filters' words */
};

struct worker_log {
    struct logs *logs;
    struct lane *lane;
    int attempt;
    char *attempt_dir, *dir, *tag;
    struct log_stream streams[2];
    int error_code;
};

struct job {
    struct worker_log *log;
    int stream;
    char *fault;
    size_t size;
    char bytes[];
};

struct logs *logs_create(const struct log_settings *settings, struct error *err)
{
    const char *dir = settings->dir;
    bool disabled = dir && strcmp(dir, "/dev/null") == 0;
    char *parent = NULL;
    if (dir && !disabled) {
        AUTO_FREE char *inside = xformat("%s/.", dir);
        if (file_make_dirs(dir, NULL) < 0 || access(inside, W_OK) < 0 ||
            !(parent = realpath(dir, NULL))) {
            error_sys(err, "cannot use %s as --log-dir", dir);
            return NULL;
        }
    }
    const char *error_file = getenv("TORCHELASTIC_ERROR_FILE");
    struct logs *logs = xmalloc(sizeof *logs);
    *logs = (struct logs){.settings = settings,
                          .parent = parent,
                          .disabled = disabled,
                          .error_file = error_file && *error_file ? xstrdup(error_file) : NULL};
    return logs;
}

static void complain(struct logs *logs, const char *fault)
{
    if (!logs->complained)
        say("%s. The output is still in the run directory, for `dettrain logs`", fault);
    logs->complained = true;
}

static void fail(struct job *job, const char *path)
{
    if (!job->fault)
        job->fault = xformat("cannot write in %s: %s", path, strerror(errno));
}

static void finish(void *context)
{
    struct job *job = context;
    if (job->fault)
        complain(job->log->logs, job->fault);
    job->log->logs->backlog -= job->size;
    free(job->fault);
    free(job);
}

static void submit(struct worker_log *log, lane_fn *work, lane_fn *done, int stream,
                   const char *bytes, size_t size)
{
    struct job *job = xmalloc(sizeof *job + size);
    *job = (struct job){.log = log, .stream = stream, .size = size};
    memcpy(job->bytes, bytes, size);
    log->logs->backlog += size;
    lane_submit(log->lane, work, done, job);
}

/* To append, since a restart for a change of nodes keeps its number. */
static int open_log(struct job *job, const char *dir, const char *prefix, int stream)
{
    AUTO_FREE char *path = xformat("%s/%s%s.log", dir, prefix, STREAM_NAMES[stream]);
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0)
        fail(job, dir);
    return fd;
}

static void create_files(void *context)
{
    struct job *job = context;
    struct worker_log *log = job->log;
    if (file_make_dirs(log->dir, NULL) < 0)
        fail(job, log->dir);
    for (int i = 0; i < 2; i++) {
        if (log->streams[i].kept)
            log->streams[i].fd = open_log(job, log->dir, "", i);
        if (log->logs->settings->filters[i])
            release_descriptor(&(int){open_log(job, log->attempt_dir, "filtered_", i)});
    }
}

static bool has_word(const char *line, size_t size, const json_t *words)
{
    JSON_EACH(word, words)
        if (memmem(line, size, json_string_value(word), json_string_length(word)))
            return true;
    return false;
}

/* Copies the lines that have one of the words; an unfinished one only if `all`. */
static void filter_lines(struct job *job, int stream, bool all)
{
    const struct worker_log *log = job->log;
    struct evbuffer *pending = log->streams[stream].line;
    AUTO_CLOSE int fd = -1;
    for (size_t held; (held = evbuffer_get_length(pending)) > 0;) {
        ev_ssize_t newline = evbuffer_search(pending, "\n", 1, NULL).pos;
        if (newline < 0 && !all && held < LINE_BYTES_MAX)
            return;
        size_t size = newline < 0 ? held : (size_t)newline + 1;
        const char *line = (const char *)evbuffer_pullup(pending, (ev_ssize_t)size);
        if (has_word(line, size, log->logs->settings->filters[stream])) {
            fd = fd < 0 ? open_log(job, log->attempt_dir, "filtered_", stream) : fd;
            if (file_write_all(fd, log->tag, strlen(log->tag)) < 0 ||
                file_write_all(fd, line, size) < 0)
                fail(job, log->attempt_dir);
        }
        evbuffer_drain(pending, size);
    }
}

static void append(void *context)
{
    struct job *job = context;
    const struct log_stream *stream = &job->log->streams[job->stream];
    if (stream->fd >= 0 && file_write_all(stream->fd, job->bytes, job->size) < 0)
        fail(job, job->log->dir);
    if (stream->filtered) {
        evbuffer_add(stream->line, job->bytes, job->size);
        filter_lines(job, job->stream, false);
    }
}

/* The earliest failure of the latest attempt is the root cause. */
static void pass_error_up(struct job *job)
{
    const struct worker_log *log = job->log;
    struct logs *logs = log->logs;
    AUTO_FREE char *path = xformat("%s/error.json", log->dir);
    AUTO_FREE char *text = file_read(path, ERROR_BYTES_MAX, NULL, NULL);
    json_auto_t *error = text ? json_loads(text, 0, NULL) : NULL;
    double time_s = strtod(json_text_at(error, "message.extraInfo.timestamp"), NULL);
    if (!error || (logs->error_attempt == log->attempt && logs->error_time_s <= time_s))
        return;
    logs->error_attempt = log->attempt;
    logs->error_time_s = time_s;
    json_object_set_new(json_at(error, "message"), "errorCode", json_integer(log->error_code));
    AUTO_FREE char *copy = json_to_text(error, JSON_ENSURE_ASCII);
    if (copy && file_publish(logs->error_file, copy, strlen(copy), 0, NULL) < 0)
        fail(job, logs->error_file);
}

static void close_files(void *context)
{
    struct job *job = context;
    struct worker_log *log = job->log;
    for (int i = 0; i < 2; i++) {
        if (log->streams[i].filtered)
            filter_lines(job, i, true);
        if (log->streams[i].fd >= 0 && close(log->streams[i].fd) < 0)
            fail(job, log->dir);
    }
    if (log->error_code && log->logs->error_file)
        pass_error_up(job);
}

static void finish_last(void *context)
{
    struct worker_log *log = ((struct job *)context)->log;
    finish(context);
    for (int i = 0; i < 2; i++)
        evbuffer_free(log->streams[i].line);
    free(log->attempt_dir);
    free(log->dir);
    free(log->tag);
    free(log);
}

static char *name_own_dir(const struct logs *logs, const struct worker_facts *facts,
                          const json_t *env)
{
    AUTO_FREE char *run_id = xformat("%.200s", json_text_at(env, "TORCHELASTIC_RUN_ID"));
    for (char *slash = run_id; (slash = strchr(slash, '/'));)
        *slash = '_';
    AUTO_FREE char *fallback = xformat("%s/launch", facts->run_dir);
    AUTO_FREE char *nonce = seat_nonce();
    return xformat("%s/%s_%.8s", logs->parent ? logs->parent : fallback, run_id, nonce);
}

static int streams_of(const json_t *map, const char *local_rank)
{
    return json_int_at(map, json_at(map, "*") ? "*" : local_rank);
}

struct worker_log *worker_log_open(struct logs *logs, const struct worker_facts *facts,
                                   const char *tag, struct worker_plan *plan)
{
    const struct log_settings *settings = logs->settings;
    json_object_set_new(plan->env, "TORCHELASTIC_ERROR_FILE", json_string(""));
    if (logs->disabled)
        return NULL;
    if (!logs->dir)
        logs->dir = name_own_dir(logs, facts, plan->env);
    AUTO_FREE char *rank = xformat("%d", facts->local_rank);
    struct worker_log *log = xmalloc(sizeof *log);
    *log = (struct worker_log){.logs = logs,
                               .lane = facts->storage,
                               .attempt = facts->attempt,
                               .attempt_dir = xformat("%s/attempt_%d", logs->dir, facts->restarts),
                               .tag = xstrdup(tag)};
    log->dir = xformat("%s/%s", log->attempt_dir, rank);
    AUTO_FREE char *error_file = xformat("%s/error.json", log->dir);
    json_object_set_new(plan->env, "TORCHELASTIC_ERROR_FILE", json_string_nocheck(error_file));

    bool shown = !json_object_size(settings->shown_ranks) || json_at(settings->shown_ranks, rank);
    for (int i = 0; i < 2; i++) {
        bool teed = streams_of(settings->tee, rank) & (i + 1);
        bool kept = teed || streams_of(settings->redirects, rank) & (i + 1);
        log->streams[i] = (struct log_stream){.kept = kept,
                                              .filtered = teed && shown && settings->filters[i],
                                              .fd = -1,
                                              .line = evbuffer_new()};
        plan->console[i].hidden = !shown || (kept && !teed);
        if (teed)
            plan->console[i].tag = log->tag;
    }
    submit(log, create_files, finish, 0, "", 0);
    return log;
}

void worker_log_write(void *state, int fd, const char *bytes, size_t size)
{
    struct worker_log *log = state;
    if (!log || !log->streams[fd - 1].kept)
        return;
    if (log->logs->backlog > BACKLOG_BYTES_MAX)
        complain(log->logs, "the files of --redirects and --tee are too far behind, and have gaps");
    else
        submit(log, append, finish, fd - 1, bytes, size);
}

void worker_log_close(void *state, bool failed, int wait_status)
{
    struct worker_log *log = state;
    if (!log)
        return;
    if (failed)
        log->error_code =
            WIFSIGNALED(wait_status) ? -WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
    submit(log, close_files, finish_last, 0, "", 0);
}
