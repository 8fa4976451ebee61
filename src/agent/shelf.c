/* The saves that this agent holds in memory. The controller says which to hold and which to write;
 * a new attempt gets its state from here or from storage. */
#include "agent/group.h"
#include "control/controller.h"
#include "store/checkpoint.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <fcntl.h>
#include <utlist.h>

struct part {
    int rank;
    int fd; /* -1 if the rank stores nothing */
    int64_t bytes;
    int64_t buffer; /* the worker's name for it */
};

struct held_save {
    int trial, attempt;
    int64_t number, step;
    bool keep;
    struct part *parts;
    int count;
    struct held_save *prev, *next;
};

static struct held_save *find(const struct agent *agent, int trial, int64_t number)
{
    struct held_save *save = agent->shelf;
    while (save && (save->trial != trial || save->number != number))
        save = save->next;
    return save;
}

static int copy_fd(int fd)
{
    return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

void shelf_add(struct worker *worker, struct frame *frame)
{
    struct group *group = worker->group;
    int64_t number = save_number(group->attempt, ++worker->saves);
    int64_t step = json_int64_at(frame->head, "step");
    int64_t bytes = json_int64_at(frame->head, "bytes");
    release_descriptor(&worker->restore_fd);
    worker->restore_fd = -1;

    struct held_save *save = find(group->agent, group->trial, number);
    if (!save) {
        save = xmalloc(sizeof *save);
        *save =
            (struct held_save){group->trial, group->attempt, number, step,
                               .parts = xcalloc((size_t)group->worker_count, sizeof *save->parts)};
        DL_APPEND(group->agent->shelf, save);
    }
    if (step != save->step) {
        AUTO_FREE char *reason = xformat("saved step %lld while another rank saved step %lld",
                                         (long long)step, (long long)save->step);
        worker_report_failure(worker, reason, "bad_input", true);
        return;
    }
    if (bytes > 0 && frame->fd < 0) {
        worker_report_failure(worker, "its agent has too many open files", "failed", true);
        return;
    }
    save->keep |= json_true_at(frame->head, "keep");
    save->parts[save->count++] =
        (struct part){worker->rank, frame->fd, bytes, json_int64_at(frame->head, "buffer")};
    frame->fd = -1;
    if (save->count < group->worker_count)
        return;
    group_tell(group, "saved",
               json_pack("{sI sI sb si}", "save", (json_int_t)number, "step", (json_int_t)step,
                         "keep", save->keep, "rank", worker->rank));
    if (group->workers[0].rank == 0)
        group_note_progress(group, json_pack("{sI}", "step", (json_int_t)step));
}

static void drop(struct agent *agent, struct held_save *save)
{
    struct group *group = group_find(agent, save->trial, save->attempt);
    for (const struct part *part = save->parts; part < save->parts + save->count; part++) {
        if (group && part->fd >= 0)
            session_send(
                &group->workers[part->rank - group->workers[0].rank],
                json_pack("{ss sI}", "type", "release", "buffer", (json_int_t)part->buffer), NULL,
                0);
        release_descriptor(&part->fd);
    }
    DL_DELETE(agent->shelf, save);
    free(save->parts);
    free(save);
}

void shelf_hold(struct agent *agent, const struct frame *frame)
{
    struct held_save *save;
    struct held_save *next;
    DL_FOREACH_SAFE(agent->shelf, save, next) {
        bool held = save->trial != json_int_at(frame->head, "trial") ||
                    save->number > json_int64_at(frame->head, "through");
        JSON_EACH(number, json_at(frame->head, "saves"))
            held |= json_integer_value(number) == save->number;
        if (!held)
            drop(agent, save);
    }
}

void shelf_clear(struct agent *agent)
{
    while (agent->shelf)
        drop(agent, agent->shelf);
}

/* Moving a trial's parts between memory and storage, on the storage lane. */
struct transfer {
    struct agent *agent;
    json_t *command;
    char *path;      /* of the checkpoint, or NULL */
    char *trial_dir; /* to be made, or NULL */
    struct part *parts;
    int count;
    json_t *files;
    bool failed, damaged;
    struct error err;
};

static struct transfer *new_transfer(struct agent *agent, json_t *command, const char *name_key,
                                     int count)
{
    struct transfer *transfer = xmalloc(sizeof *transfer);
    *transfer = (struct transfer){.agent = agent,
                                  .command = json_incref(command),
                                  .parts = xcalloc((size_t)count, sizeof *transfer->parts),
                                  .count = count,
                                  .files = json_array()};
    if (json_at(command, name_key))
        transfer->path = checkpoint_path(agent->dir, json_int_at(command, "trial"),
                                         json_text_at(command, name_key));
    return transfer;
}

static void free_transfer(struct transfer *transfer)
{
    for (int i = 0; i < transfer->count; i++)
        release_descriptor(&transfer->parts[i].fd);
    json_decref(transfer->command);
    json_decref(transfer->files);
    free(transfer->parts);
    free(transfer->trial_dir);
    free(transfer->path);
    free(transfer);
}

static void write_parts(void *job)
{
    struct transfer *transfer = job;
    for (int i = 0; i < transfer->count && !transfer->failed; i++) {
        const struct part *part = &transfer->parts[i];
        if (part->bytes > 0)
            transfer->failed = json_array_append_new(
                transfer->files, checkpoint_write_part(transfer->path, part->rank, part->fd,
                                                       (size_t)part->bytes, &transfer->err));
    }
}

static void parts_written(void *job)
{
    struct transfer *transfer = job;
    agent_tell_leader(transfer->agent,
                      json_pack("{ss sO sO sO so*}", "type", "written", "trial",
                                json_at(transfer->command, "trial"), "save",
                                json_at(transfer->command, "save"), "files", transfer->files,
                                "error",
                                transfer->failed ? json_from_message(transfer->err.text) : NULL),
                      NULL, 0);
    free_transfer(transfer);
}

/* A run that continues from a checkpoint will not report the steps before it again. */
static void metrics_synced(void *job, const char *fault)
{
    struct transfer *transfer = job;
    if (fault)
        transfer->failed = error_set(&transfer->err, "%s", fault);
    lane_submit(transfer->agent->storage, write_parts, parts_written, transfer);
}

void shelf_write(struct agent *agent, const struct frame *frame)
{
    const struct held_save *save =
        find(agent, json_int_at(frame->head, "trial"), json_int64_at(frame->head, "save"));
    struct transfer *transfer = new_transfer(agent, frame->head, "name", save ? save->count : 0);
    if (!save)
        transfer->failed = error_set(&transfer->err, "it is no longer in memory");
    for (int i = 0; save && i < save->count; i++) {
        transfer->parts[i] = save->parts[i];
        transfer->parts[i].fd = copy_fd(save->parts[i].fd);
    }
    recorder_sync(agent->recorder, metrics_synced, transfer);
}

static void open_parts(void *job)
{
    struct transfer *transfer = job;
    transfer->failed =
        transfer->trial_dir && file_make_dirs(transfer->trial_dir, &transfer->err) < 0;
    if (!transfer->path || transfer->failed)
        return;
    json_auto_t *manifest = checkpoint_read_manifest(transfer->path, &transfer->err);
    transfer->failed = !manifest;
    for (int i = 0; i < transfer->count && !transfer->failed; i++)
        transfer->failed = checkpoint_open_part(transfer->path, manifest, transfer->parts[i].rank,
                                                &transfer->parts[i].fd, &transfer->err);
    transfer->damaged = transfer->failed && errno == EBADMSG;
}

static void parts_opened(void *job)
{
    struct transfer *transfer = job;
    const json_t *start = transfer->command;
    struct group *group =
        group_find(transfer->agent, json_int_at(start, "trial"), json_int_at(start, "attempt"));
    if (group && transfer->damaged) {
        group_tell(group, "checkpoint_damaged",
                   json_pack("{sO so}", "name", json_at(start, "origin.checkpoint"), "reason",
                             json_from_message(transfer->err.text)));
    } else if (group && transfer->failed) {
        group_fail(group, transfer->err.text);
    } else if (group) {
        for (int i = 0; transfer->path && i < transfer->count; i++) {
            group->workers[i].restore_fd = transfer->parts[i].fd;
            transfer->parts[i].fd = -1;
        }
        group_prepared(group);
    }
    free_transfer(transfer);
}

static void restore_from_memory(struct group *group)
{
    const struct held_save *save =
        find(group->agent, group->trial, json_int64_at(group->start, "origin.save"));
    bool whole = save && save->count == group->worker_count;
    for (int i = 0; whole && i < save->count; i++) {
        struct worker *worker = &group->workers[save->parts[i].rank - group->workers[0].rank];
        worker->restore_fd = copy_fd(save->parts[i].fd);
        whole = worker->restore_fd >= 0 || save->parts[i].fd < 0;
    }
    if (whole)
        group_prepared(group);
    else
        group_fail(group, "its agent cannot get the save back from memory");
}

void shelf_prepare(struct group *group)
{
    if (json_at(group->start, "origin.save")) {
        restore_from_memory(group);
        return;
    }
    struct transfer *transfer =
        new_transfer(group->agent, group->start, "origin.checkpoint", group->worker_count);
    for (int i = 0; i < group->worker_count; i++)
        transfer->parts[i] = (struct part){.rank = group->workers[i].rank, .fd = -1};
    if (group->workers[0].rank == 0)
        transfer->trial_dir = rundir_trial_path(group->agent->dir, group->trial);
    lane_submit(group->agent->storage, open_parts, parts_opened, transfer);
}
