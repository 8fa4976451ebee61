/* A tensor that a rank has just as rank 0 does is stored only in rank 0's file. To find those,
 * rank 0's agent makes an index of its tensors' checksums, and leaves it in the draft for the other
 * agents. One that does not see it in time stores everything. */
#include "store/parts.h"

#include "format/checksum.h"
#include "format/safetensors.h"
#include "store/checkpoint.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { WORTH_WAITING_BYTES = 1 << 20, INDEX_BYTES_MAX = 256 << 20 };

static const double INDEX_WAIT_S = 1, INDEX_WAIT_S_PER_BYTE = 1e-9, INDEX_POLL_S = 0.005;

struct writing {
    const char *draft;
    json_t *index; /* NULL if there is nothing to compare with */
    struct checksum *checksum;
    json_t *files;
    struct error *err;
};

static void fingerprint(struct checksum *checksum, const struct dettrain_tensor *tensor,
                        checksum_text text)
{
    checksum_add(checksum, tensor->dtype, strlen(tensor->dtype) + 1);
    checksum_add(checksum, &tensor->dims, sizeof tensor->dims);
    checksum_add(checksum, tensor->shape, (size_t)tensor->dims * sizeof *tensor->shape);
    checksum_add(checksum, tensor->data, (size_t)dettrain_tensor_bytes(tensor));
    checksum_take_text(checksum, text);
}

static int fill_index(struct writing *writing, const char *bytes, size_t size)
{
    struct safetensors_view view;
    if (safetensors_parse(bytes, size, &view, writing->err) < 0)
        return -1;
    for (size_t i = 0; i < view.count; i++) {
        checksum_text text;
        fingerprint(writing->checksum, &view.tensors[i], text);
        json_object_set_new(writing->index, view.tensors[i].name, json_string(text));
    }
    safetensors_view_clear(&view);
    return 0;
}

static int publish_index(const struct writing *writing)
{
    AUTO_FREE char *file = xformat("%s/%s", writing->draft, CHECKPOINT_INDEX);
    AUTO_FREE char *text = json_dumps(writing->index, JSON_COMPACT);
    return text ? file_publish(file, text, strlen(text), 0, writing->err) : 0;
}

static json_t *await_index(const char *draft, size_t own_bytes)
{
    AUTO_FREE char *file = xformat("%s/%s", draft, CHECKPOINT_INDEX);
    double wait_s = INDEX_WAIT_S + (double)own_bytes * INDEX_WAIT_S_PER_BYTE;
    double deadline_s = clock_steady_s() + wait_s;
    for (int round = 1; clock_steady_s() < deadline_s; round++) {
        file_refresh_parent(file);
        AUTO_FREE char *text = file_read(file, INDEX_BYTES_MAX, NULL, NULL);
        if (text)
            return json_loads(text, 0, NULL);
        clock_sleep(INDEX_POLL_S * round);
    }
    return NULL;
}

static int write_whole(const struct writing *writing, enum part_kind kind, int rank,
                       const char *bytes, size_t size)
{
    struct part_writer *writer = part_writer_open(writing->draft, kind, rank, size, writing->err);
    if (!writer)
        return -1;
    part_writer_add(writer, bytes, size);
    return json_array_append_new(writing->files, part_writer_close(writer, writing->err));
}

static int write_tensors(const struct writing *writing, int rank,
                         const struct dettrain_state *state, const char *const *metadata)
{
    struct safetensors_plan plan;
    if (safetensors_plan_checked(state, metadata, &plan, writing->err) < 0)
        return -1;
    struct part_writer *writer =
        part_writer_open(writing->draft, PART_OWN, rank, plan.file_size, writing->err);
    int result = writer ? part_writer_add(writer, plan.header, plan.header_size) : -1;
    for (size_t i = 0; i < state->tensor_count && result == 0; i++) {
        const struct dettrain_tensor *tensor = &state->tensors[plan.order[i]];
        result = part_writer_add(writer, tensor->data, (size_t)dettrain_tensor_bytes(tensor));
    }
    safetensors_plan_clear(&plan);
    if (!writer)
        return -1;
    return json_array_append_new(writing->files, part_writer_close(writer, writing->err));
}

static int write_differences(const struct writing *writing, int rank, const char *bytes,
                             size_t size)
{
    __attribute__((cleanup(safetensors_view_clear))) struct safetensors_view view = {0};
    if (safetensors_parse(bytes, size, &view, writing->err) < 0)
        return -1;
    AUTO_FREE struct dettrain_tensor *differing = xcalloc(view.count + 1, sizeof *differing);
    size_t count = 0;
    for (const struct dettrain_tensor *tensor = view.tensors; tensor < view.tensors + view.count;
         tensor++) {
        const char *first = json_string_value(json_object_get(writing->index, tensor->name));
        checksum_text text;
        if (first)
            fingerprint(writing->checksum, tensor, text);
        if (!first || strcmp(first, text) != 0)
            differing[count++] = *tensor;
    }
    if (count == view.count)
        return write_whole(writing, PART_OWN, rank, bytes, size);

    const char *listed = safetensors_metadata(&view, PART_NAMES);
    AUTO_FREE char *names = listed ? xstrdup(listed) : part_list_names(view.tensors, view.count);
    if (!names)
        return error_set(writing->err, "out of memory");
    return write_tensors(writing, rank, &(struct dettrain_state){0, differing, count, view.note},
                         (const char *[]){PART_NAMES, names, NULL});
}

static int write_mapped(struct writing *writing, const struct memory_part *part, const char *bytes,
                        bool others_wait)
{
    size_t own = part->bytes[PART_OWN];
    if (part->rank == 0 && writing->index &&
        (fill_index(writing, bytes, own) < 0 || (others_wait && publish_index(writing) < 0)))
        return -1;
    if ((part->rank == 0 || json_object_size(writing->index) == 0
             ? write_whole(writing, PART_OWN, part->rank, bytes, own)
             : write_differences(writing, part->rank, bytes, own)) < 0)
        return -1;
    if (part->bytes[PART_SHARE] == 0)
        return 0;
    return write_whole(writing, PART_SHARE, part->rank, bytes + roundup(own, PART_ALIGNMENT),
                       part->bytes[PART_SHARE]);
}

static int write_part(struct writing *writing, const struct memory_part *part, bool others_wait)
{
    if (part->fd < 0)
        return part->rank == 0 && others_wait ? publish_index(writing) : 0;
    size_t size = roundup(part->bytes[PART_OWN], PART_ALIGNMENT) + part->bytes[PART_SHARE];
    char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, part->fd, 0);
    if (bytes == MAP_FAILED)
        return error_sys(writing->err, "cannot map the save of rank %d", part->rank);
    int result = write_mapped(writing, part, bytes, others_wait);
    munmap(bytes, size);
    return result;
}

int parts_write(const char *path, const struct memory_part *parts, int count, int ranks,
                json_t *files, struct error *err)
{
    AUTO_FREE char *draft = checkpoint_draft_path(path);
    AUTO_FREE struct checksum *checksum = checksum_create();
    if (!checksum)
        return error_set(err, "out of memory");
    if (file_make_dirs(draft, err) < 0)
        return -1;
    size_t comparable = 0;
    for (int i = 0; i < count; i++)
        comparable += parts[i].rank > 0 ? parts[i].bytes[PART_OWN] : 0;
    json_auto_t *index = NULL;
    if (parts[0].rank == 0 && (comparable > 0 || count < ranks))
        index = json_object();
    else if (comparable >= WORTH_WAITING_BYTES)
        index = await_index(draft, parts[0].bytes[PART_OWN]);

    struct writing writing = {draft, index, checksum, files, err};
    for (int i = 0; i < count; i++)
        if (write_part(&writing, &parts[i], count < ranks) < 0)
            return -1;
    return 0;
}
