/* The save that an attempt starts from. The agents divide the verifying of a checkpoint among them,
 * and no worker starts before all are done. What the workers need to know of it is then kept in the
 * start command, under FOUND. */
#include "agent/shelf.h"
#include "store/checkpoint.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#define FOUND "found"

struct preparation {
    struct agent *agent;
    int trial, attempt;
    int first_rank, count, size;
    char *path;      /* of the checkpoint, or NULL */
    char *trial_dir; /* to be made, or NULL */
    json_t *manifest;
    bool failed, damaged;
    struct error err;
};

static const struct held_save *save_in_memory(const struct group *group)
{
    return shelf_find(group->agent, group->trial, json_int64_at(group->start, "origin.save"));
}

const struct held_part *origin_part(const struct group *group, int rank)
{
    const struct held_save *save = save_in_memory(group);
    if (!save || rank < save->first_rank || rank >= save->first_rank + save->count)
        return NULL;
    return &save->parts[rank - save->first_rank];
}

json_t *origin_iterations(const struct worker *worker)
{
    const json_t *start = worker->group->start;
    bool goes_on = worker->rank == 0 && !json_true_at(start, "origin.foreign");
    const json_t *iterations = goes_on ? json_at(start, FOUND ".iterations") : NULL;
    return json_is_object(iterations) ? json_deep_copy(iterations) : json_object();
}

json_t *origin_describe(const struct group *group)
{
    const json_t *origin = json_at(group->start, "origin");
    bool foreign = json_true_at(origin, "foreign");
    json_t *head = json_pack("{ss sb}", "type", "restored", "foreign", foreign);
    if (json_object_update(head, json_at(group->start, FOUND)) == 0)
        json_object_set_new(head, "step",
                            json_integer(foreign ? 0 : json_int64_at(origin, "step")));
    return head;
}

static void prepare_from_memory(struct group *group)
{
    const struct held_save *save = save_in_memory(group);
    if (!save || save->arrived != group->worker_count || save->drafted) {
        group_fail(group, "its agent cannot get the save back from memory");
        return;
    }
    json_t *files = json_object();
    for (int rank = 0; rank < save->ranks; rank++) {
        const struct held_part *part = origin_part(group, rank);
        for (int kind = 0; kind < PART_KINDS; kind++)
            if (part ? held_part_bytes(part, kind) > 0 : kind == PART_OWN)
                json_object_set_new(files, part_name(kind, rank).text, json_true());
    }
    json_object_set_new(group->start, FOUND,
                        json_pack("{si so sO*}", "ranks", save->ranks, "files", files, "iterations",
                                  json_at(save->parts[0].save, "iterations")));
    group_prepared(group);
}

static json_t *describe_checkpoint(const char *path, const json_t *manifest)
{
    json_t *files = json_object();
    json_t *iterations = NULL;
    bool directory = false;
    JSON_EACH(entry, json_at(manifest, "files")) {
        if (json_at(entry, "rank"))
            json_object_set_new(files, json_text_at(entry, "name"), json_true());
        else
            directory = true;
        iterations = iterations ? iterations : json_at(entry, "iterations");
    }
    return json_pack("{ss si sb so sO*}", "path", path, "ranks", json_int_at(manifest, "ranks"),
                     "directory", directory, "files", files, "iterations", iterations);
}

static void verify(void *context)
{
    struct preparation *job = context;
    job->failed = job->trial_dir && file_make_dirs(job->trial_dir, &job->err) < 0;
    if (!job->path || job->failed)
        return;
    job->manifest = checkpoint_read_manifest(job->path, &job->err);
    job->failed =
        !job->manifest || checkpoint_verify_some(job->path, job->manifest, job->first_rank,
                                                 job->count, job->size, &job->err) < 0;
    job->damaged = job->failed && errno == EBADMSG;
}

static void conclude(struct group *group, const struct preparation *job)
{
    json_t *name = json_at(group->start, "origin.checkpoint");
    if (job->damaged && name && !json_true_at(group->start, "origin.foreign")) {
        group_tell(group, "checkpoint_damaged",
                   json_pack("{sO so}", "name", name, "reason", json_from_message(job->err.text)));
    } else if (job->damaged) {
        worker_report_failure(&group->workers[0], job->err.text, "bad_input", true);
    } else if (job->failed) {
        group_fail(group, job->err.text);
    } else {
        if (job->path)
            json_object_set_new(group->start, FOUND, describe_checkpoint(job->path, job->manifest));
        group_prepared(group);
    }
}

static void verified(void *context)
{
    struct preparation *job = context;
    struct group *group = group_find(job->agent, job->trial, job->attempt);
    if (group)
        conclude(group, job);
    json_decref(job->manifest);
    free(job->trial_dir);
    free(job->path);
    free(job);
}

void shelf_prepare(struct group *group)
{
    const json_t *origin = json_at(group->start, "origin");
    if (json_at(origin, "save")) {
        prepare_from_memory(group);
        return;
    }
    const char *dir = group->agent->dir;
    struct preparation *job = xmalloc(sizeof *job);
    *job = (struct preparation){.agent = group->agent,
                                .trial = group->trial,
                                .attempt = group->attempt,
                                .first_rank = group->workers[0].rank,
                                .count = group->worker_count,
                                .size = group->size};
    if (json_at(origin, "path"))
        job->path = xstrdup(json_text_at(origin, "path"));
    else if (json_at(origin, "checkpoint"))
        job->path = checkpoint_path(dir, group->trial, json_text_at(origin, "checkpoint"));
    if (job->first_rank == 0)
        job->trial_dir = rundir_trial_path(dir, group->trial);
    lane_submit(group->agent->storage, verify, verified, job);
}
