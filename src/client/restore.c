/* Putting a rank's state together from the files of format/part.h, which are in the agent's memory
 * or in a checkpoint that the agents have verified. */
#include "client/client.h"

#include "format/part.h"
#include "format/safetensors.h"
#include "util/alloc.h"
#include "util/json.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>

struct file {
    struct mapping memory;
    struct safetensors_view view; /* all zeros if the rank has no such file */
    bool opened, adopted;
};

struct rank_part {
    struct file files[PART_KINDS];
    struct dettrain_tensor *tensors; /* those of its PART_NAMES */
};

struct restored {
    json_t *elsewhere; /* by name, the address of each tensor of the shares and of rank 0 */
    int ranks;
    struct rank_part parts[];
};

void restore_clear(struct dettrain *run)
{
    struct restored *restored = run->restored;
    if (!restored)
        return;
    for (struct rank_part *part = restored->parts; part < restored->parts + restored->ranks;
         part++) {
        for (struct file *file = part->files; file < part->files + PART_KINDS; file++) {
            safetensors_view_clear(&file->view);
            if (!file->adopted)
                client_unmap(&file->memory);
        }
        free(part->tensors);
    }
    json_decref(restored->elsewhere);
    free(restored);
    run->restored = NULL;
}

int dettrain_origin(struct dettrain *run, struct dettrain_origin *origin)
{
    *origin = (struct dettrain_origin){0};
    if (!run->origin && run->socket >= 0) {
        struct frame reply;
        if (client_ask(run, json_pack("{ss}", "type", "restore"), "restored", &reply) < 0)
            return -1;
        run->origin = json_incref(reply.head);
        frame_clear(&reply);
    }
    const json_t *found = run->origin;
    if (!json_at(found, "step"))
        return 0;
    *origin = (struct dettrain_origin){
        json_int64_at(found, "step"), json_int_at(found, "ranks"), json_true_at(found, "foreign"),
        json_true_at(found, "directory") ? json_text_at(found, "path") : NULL};
    return 1;
}

/* Returns the descriptor of the file, which starts at *start. */
static int open_file(struct dettrain *run, enum part_kind kind, int rank, size_t *start)
{
    *start = 0;
    if (json_at(run->origin, "path")) {
        AUTO_FREE char *path = NULL;
        if (asprintf(&path, "%s/%s", json_text_at(run->origin, "path"),
                     part_name(kind, rank).text) < 0)
            return dettrain_set_error("out of memory");
        int fd = open(path, O_RDONLY | O_CLOEXEC);
        return fd < 0 ? error_sys(client_error(), "cannot read %s", path) : fd;
    }
    struct frame reply;
    if (client_ask(run, json_pack("{ss si}", "type", "part", "rank", rank), "part", &reply) < 0)
        return -1;
    json_int_t own_bytes = json_integer_value(json_array_get(json_at(reply.head, "bytes"), 0));
    *start = kind == PART_SHARE ? roundup((size_t)own_bytes, PART_ALIGNMENT) : 0;
    int fd = reply.fd;
    reply.fd = -1;
    frame_clear(&reply);
    return fd < 0 ? dettrain_set_error("the state of rank %d is in another agent's memory", rank)
                  : fd;
}

static const struct safetensors_view *view_of(struct dettrain *run, enum part_kind kind, int rank)
{
    struct file *file = &run->restored->parts[rank].files[kind];
    if (file->opened || !json_object_get(json_at(run->origin, "files"), part_name(kind, rank).text))
        return &file->view;
    size_t start;
    AUTO_CLOSE int fd = open_file(run, kind, rank, &start);
    if (fd < 0 ||
        client_map(fd, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, &file->memory) < 0)
        return NULL;
    file->opened = safetensors_parse((char *)file->memory.bytes + start, file->memory.size - start,
                                     &file->view, client_error()) == 0;
    if (!file->opened)
        client_unmap(&file->memory);
    return file->opened ? &file->view : NULL;
}

static int add_to_index(json_t *index, const struct safetensors_view *view)
{
    if (!view)
        return -1;
    for (size_t i = 0; i < view->count; i++)
        if (json_object_set_new(index, view->tensors[i].name,
                                json_integer((json_int_t)(intptr_t)&view->tensors[i])) < 0)
            return dettrain_set_error("out of memory");
    return 0;
}

static int index_elsewhere(struct dettrain *run)
{
    json_auto_t *index = json_object();
    /* In memory nothing has been left out for being the same as rank 0's. */
    if (json_at(run->origin, "path") && add_to_index(index, view_of(run, PART_OWN, 0)) < 0)
        return -1;
    for (int rank = 0; rank < run->restored->ranks; rank++)
        if (add_to_index(index, view_of(run, PART_SHARE, rank)) < 0)
            return -1;
    run->restored->elsewhere = json_incref(index);
    return 0;
}

static int assemble(struct dettrain *run, int rank, const struct safetensors_view *own,
                    struct dettrain_state *state)
{
    json_auto_t *names = json_loads(safetensors_metadata(own, PART_NAMES), 0, NULL);
    if (!json_is_array(names))
        return dettrain_set_error("cannot read the list of rank %d's tensors", rank);
    if (!run->restored->elsewhere && index_elsewhere(run) < 0)
        return -1;
    struct rank_part *part = &run->restored->parts[rank];
    if (!part->tensors)
        part->tensors = calloc(json_array_size(names) + 1, sizeof *part->tensors);
    if (!part->tensors)
        return dettrain_set_error("out of memory");
    size_t next_own = 0;
    JSON_EACH(item, names) {
        const char *name = json_is_string(item) ? json_string_value(item) : "";
        intptr_t address = json_integer_value(json_object_get(run->restored->elsewhere, name));
        if (next_own < own->count && strcmp(own->tensors[next_own].name, name) == 0)
            part->tensors[item_index] = own->tensors[next_own++];
        else if (address) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            part->tensors[item_index] = *(const struct dettrain_tensor *)address;
        else
            return dettrain_set_error("the save lacks rank %d's tensor %.200s", rank, name);
    }
    state->tensors = part->tensors;
    state->tensor_count = json_array_size(names);
    return 1;
}

static int open_origin(struct dettrain *run, struct dettrain_state *state)
{
    *state = (struct dettrain_state){0};
    if (run->has_saved)
        return dettrain_set_error("a worker can restore only before its first save");
    struct dettrain_origin origin;
    int found = dettrain_origin(run, &origin);
    state->step = origin.step;
    if (found <= 0 || run->restored)
        return found;
    size_t ranks = (size_t)MAX(origin.ranks, 1);
    run->restored = calloc(1, sizeof *run->restored + ranks * sizeof *run->restored->parts);
    if (!run->restored)
        return dettrain_set_error("out of memory");
    run->restored->ranks = (int)ranks;
    return 1;
}

int dettrain_restore_rank(struct dettrain *run, int rank, struct dettrain_state *state)
{
    int found = open_origin(run, state);
    if (found <= 0)
        return found;
    if (rank < 0 || rank >= run->restored->ranks)
        return dettrain_set_error("the save has no rank %d among its %d", rank,
                                  run->restored->ranks);
    const struct safetensors_view *own = view_of(run, PART_OWN, rank);
    if (!own)
        return -1;
    *state = (struct dettrain_state){state->step, own->tensors, own->count, own->note};
    return safetensors_metadata(own, PART_NAMES) ? assemble(run, rank, own, state) : 1;
}

int dettrain_restore(struct dettrain *run, struct dettrain_state *state)
{
    int found = open_origin(run, state);
    if (found <= 0)
        return found;
    if (run->info.rank < run->restored->ranks)
        return dettrain_restore_rank(run, run->info.rank, state);
    const struct safetensors_view *first = view_of(run, PART_OWN, 0);
    if (!first)
        return -1;
    return safetensors_metadata(first, PART_REPLICATED) ? dettrain_restore_rank(run, 0, state) : 1;
}

bool dettrain_adopt_restored(struct dettrain *run, size_t bytes)
{
    if (!run->restored || bytes <= room_per_rank(run) / 2)
        return false;
    for (int rank = 0; rank < run->restored->ranks; rank++)
        for (int kind = 0; kind < PART_KINDS; kind++)
            run->restored->parts[rank].files[kind].adopted = true;
    return true;
}
