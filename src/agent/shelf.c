#include "agent/shelf.h"

#include "control/controller.h"
#include "store/checkpoint.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <utlist.h>

struct held_save *shelf_find(const struct agent *agent, int trial, int64_t number)
{
    struct held_save *save = agent->shelf;
    while (save && (save->trial != trial || save->number != number))
        save = save->next;
    return save;
}

size_t held_part_bytes(const struct held_part *part, enum part_kind kind)
{
    return (size_t)json_integer_value(json_array_get(json_at(part->save, "bytes"), kind));
}

static char *draft_path(const struct agent *agent, const struct held_save *save)
{
    AUTO_FREE char *name = save_name(save->number, save->step);
    AUTO_FREE char *path = checkpoint_path(agent->dir, save->trial, name);
    return checkpoint_draft_path(path);
}

/* The worker's latest save; NULL, having failed the attempt, if the ranks disagree on its step. */
static struct held_save *join_save(struct worker *worker, int64_t step)
{
    struct group *group = worker->group;
    int64_t number = save_number(group->attempt, worker->saves);
    struct held_save *save = shelf_find(group->agent, group->trial, number);
    if (!save) {
        save = xmalloc(sizeof *save);
        *save =
            (struct held_save){.trial = group->trial,
                               .attempt = group->attempt,
                               .number = number,
                               .step = step,
                               .first_rank = group->workers[0].rank,
                               .count = group->worker_count,
                               .ranks = group->size,
                               .parts = xcalloc((size_t)group->worker_count, sizeof *save->parts)};
        for (int i = 0; i < save->count; i++)
            save->parts[i].fd = -1;
        DL_APPEND(group->agent->shelf, save);
        if (group->size > 1)
            group_tell(
                group, "saving",
                json_pack("{si sI}", "rank", worker->rank, "saves", (json_int_t)worker->saves));
    }
    if (step == save->step)
        return save;
    AUTO_FREE char *reason = xformat("saved step %lld while another rank saved step %lld",
                                     (long long)step, (long long)save->step);
    worker_report_failure(worker, reason, "bad_input", true);
    return NULL;
}

void shelf_draft(struct worker *worker, struct frame *frame)
{
    worker->saves++;
    struct held_save *save = join_save(worker, json_int64_at(frame->head, "step"));
    if (!save)
        return;
    save->drafted = true;
    AUTO_FREE char *path = draft_path(worker->group->agent, save);
    session_send(worker, json_pack("{ss ss}", "type", "drafted", "path", path), NULL, 0);
}

static void announce(struct worker *worker, const struct held_save *save)
{
    bool keep = false;
    bool needs_storage = save->drafted;
    for (const struct held_part *part = save->parts; part < save->parts + save->count; part++) {
        keep |= json_true_at(part->save, "keep");
        /* Other agents' ranks need that share too, and tensors never cross our links. */
        needs_storage |= held_part_bytes(part, PART_SHARE) > 0 && save->count < save->ranks;
    }
    group_tell(worker->group, "saved",
               json_pack("{sI sI sb sb si}", "save", (json_int_t)save->number, "step",
                         (json_int_t)save->step, "keep", keep, "needs_storage", needs_storage,
                         "rank", worker->rank));
    if (save->first_rank == 0)
        group_note_progress(worker->group, json_pack("{sI}", "step", (json_int_t)save->step));
}

void shelf_add(struct worker *worker, struct frame *frame)
{
    worker->saves += !json_true_at(frame->head, "drafted");
    struct held_save *save = join_save(worker, json_int64_at(frame->head, "step"));
    if (!save)
        return;
    struct held_part part = {frame->head, frame->fd};
    if (held_part_bytes(&part, PART_OWN) > 0 && part.fd < 0) {
        worker_report_failure(worker, "its agent has too many open files", "failed", true);
        return;
    }
    json_incref(part.save);
    frame->fd = -1;
    save->parts[worker->rank - save->first_rank] = part;
    if (++save->arrived == save->count)
        announce(worker, save);
}

static void drop(struct agent *agent, struct held_save *save)
{
    struct group *group = group_find(agent, save->trial, save->attempt);
    for (int i = 0; i < save->count; i++) {
        struct held_part *part = &save->parts[i];
        if (group && part->fd >= 0)
            session_send(
                &group->workers[i],
                json_pack("{ss sO}", "type", "release", "buffer", json_at(part->save, "buffer")),
                NULL, 0);
        release_descriptor(&part->fd);
        json_decref(part->save);
    }
    DL_DELETE(agent->shelf, save);
    json_decref(save->files);
    free(save->parts);
    free(save);
}

static void remove_draft(void *path)
{
    file_remove_tree(path, NULL);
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
        if (held)
            continue;
        /* No leader can commit what this agent has never reported written. */
        if (save->drafted && !save->files)
            lane_submit(agent->storage, remove_draft, free, draft_path(agent, save));
        drop(agent, save);
    }
}

void shelf_clear(struct agent *agent)
{
    while (agent->shelf)
        drop(agent, agent->shelf);
}
