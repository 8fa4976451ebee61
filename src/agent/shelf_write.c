/* Making this agent's parts of a save durable, on the storage lane. */
#include "agent/shelf.h"
#include "store/checkpoint.h"
#include "store/parts.h"
#include "util/alloc.h"
#include "util/json.h"

#include <fcntl.h>

struct write_job {
    struct agent *agent;
    int trial;
    int64_t number;
    char *path;
    struct memory_part *parts;
    int count, ranks;
    bool directory;
    json_t *by_workers; /* the entries of the files that they wrote themselves */
    json_t *iterations;
    json_t *files; /* at first, those of an earlier write, or NULL */
    bool failed;
    struct error err;
};

static int write_anew(struct write_job *job)
{
    if (job->directory)
        return checkpoint_seal_directory(job->path, job->parts[0].rank == 0 ? job->files : NULL,
                                         &job->err);
    if (parts_write(job->path, job->parts, job->count, job->ranks, job->files, &job->err) < 0)
        return -1;
    return json_array_extend(job->files, job->by_workers);
}

static void write_files(void *context)
{
    struct write_job *job = context;
    if (job->failed || (job->files && checkpoint_has_files(job->path, job->files)))
        return;
    json_decref(job->files);
    job->files = json_array();
    job->failed = write_anew(job) < 0;
    if (json_object_size(job->iterations) > 0)
        json_object_set(json_array_get(job->files, 0), "iterations", job->iterations);
}

static void files_written(void *context)
{
    struct write_job *job = context;
    struct held_save *save = shelf_find(job->agent, job->trial, job->number);
    if (save)
        save->writing = false;
    if (save && !job->failed) {
        json_decref(save->files);
        save->files = json_deep_copy(job->files);
    }
    agent_tell_leader(job->agent,
                      json_pack("{ss si sI so so*}", "type", "written", "trial", job->trial, "save",
                                (json_int_t)job->number, "files",
                                job->files ? job->files : json_array(), "error",
                                job->failed ? json_from_message(job->err.text) : NULL),
                      NULL, 0);
    for (int i = 0; i < job->count; i++)
        release_descriptor(&job->parts[i].fd);
    json_decref(job->by_workers);
    json_decref(job->iterations);
    free(job->parts);
    free(job->path);
    free(job);
}

/* A run that continues from a checkpoint will not report the steps before it again. */
static void metrics_synced(void *context, const char *fault)
{
    struct write_job *job = context;
    if (fault)
        job->failed = error_set(&job->err, "%s", fault);
    lane_submit(job->agent->storage, write_files, files_written, job);
}

static void take_parts(struct write_job *job, const struct held_save *save)
{
    job->count = save->count;
    job->ranks = save->ranks;
    job->parts = xcalloc((size_t)save->count, sizeof *job->parts);
    job->by_workers = json_array();
    job->files = json_deep_copy(save->files);
    job->iterations = json_deep_copy(json_at(save->parts[0].save, "iterations"));
    for (int i = 0; i < save->count; i++) {
        const struct held_part *part = &save->parts[i];
        job->parts[i] = (struct memory_part){
            save->first_rank + i,
            part->fd < 0 ? -1 : fcntl(part->fd, F_DUPFD_CLOEXEC, 0),
            {held_part_bytes(part, PART_OWN), held_part_bytes(part, PART_SHARE)}};
        if (part->fd >= 0 && job->parts[i].fd < 0)
            job->failed = error_sys(&job->err, "cannot get it from memory");
        job->directory |= json_true_at(part->save, "directory");
        if (job->directory && !json_true_at(part->save, "directory"))
            job->failed = error_set(&job->err, "some ranks saved a directory, and others tensors");
        JSON_EACH(entry, json_at(part->save, "files"))
            json_array_append_new(job->by_workers, json_deep_copy(entry));
    }
}

void shelf_write(struct agent *agent, const struct frame *frame)
{
    int trial = json_int_at(frame->head, "trial");
    int64_t number = json_int64_at(frame->head, "save");
    struct held_save *save = shelf_find(agent, trial, number);
    /* The answer to the earlier command will serve. */
    if (save && save->writing)
        return;
    struct write_job *job = xmalloc(sizeof *job);
    *job = (struct write_job){
        .agent = agent,
        .trial = trial,
        .number = number,
        .path = checkpoint_path(agent->dir, trial, json_text_at(frame->head, "name"))};
    if (save && save->arrived == save->count) {
        save->writing = true;
        take_parts(job, save);
    } else {
        job->failed = error_set(&job->err, "it is no longer in memory");
    }
    recorder_sync(agent->recorder, metrics_synced, job);
}
