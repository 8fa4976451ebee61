#include "format/safetensors.h"

#include "format/text.h"
#include "util/alloc.h"
#include "util/json.h"

#include <endian.h>
#include <string.h>

enum { SIZE_BYTES = 8, DATA_ALIGNMENT = 64, HEADER_MAX = 100000000 };

static const char METADATA[] = "__metadata__";

static int dtype_bytes(const char *dtype)
{
    static const struct {
        const char *name;
        int bytes;
    } dtypes[] = {
        {"F32", 4}, {"BF16", 2}, {"F16", 2},     {"F64", 8},     {"I64", 8},     {"U64", 8},
        {"I32", 4}, {"U32", 4},  {"I16", 2},     {"U16", 2},     {"I8", 1},      {"U8", 1},
        {"C64", 8}, {"BOOL", 1}, {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
    };
    for (size_t i = 0; dtype && i < COUNT_OF(dtypes); i++)
        if (dtypes[i].name[0] == dtype[0] && strcmp(dtypes[i].name, dtype) == 0)
            return dtypes[i].bytes;
    return 0;
}

int64_t dettrain_tensor_bytes(const struct dettrain_tensor *tensor)
{
    int64_t bytes = dtype_bytes(tensor->dtype);
    if (bytes == 0 || tensor->dims < 0 || tensor->dims > DETTRAIN_DIMS_MAX)
        return -1;
    for (int i = 0; i < tensor->dims; i++)
        if (tensor->shape[i] < 0 || __builtin_mul_overflow(bytes, tensor->shape[i], &bytes))
            return -1;
    return bytes;
}

static size_t hash_name(const char *name)
{
    size_t hash = 5381;
    while (*name)
        hash = hash * 1000003 + (unsigned char)*name++;
    return hash ^ hash >> 23;
}

int safetensors_check(const struct dettrain_state *state, struct error *err)
{
    size_t slots = state->tensor_count * 2 + 1;
    AUTO_FREE const char **seen = calloc(slots, sizeof *seen);
    if (!seen)
        return error_set(err, "out of memory");
    if (state->note && !text_is_utf8(state->note))
        return error_set(err, "the note is not UTF-8");
    int64_t total = 0;
    for (size_t i = 0; i < state->tensor_count; i++) {
        const struct dettrain_tensor *tensor = &state->tensors[i];
        int64_t bytes = dettrain_tensor_bytes(tensor);
        if (!tensor->name || bytes < 0 || (bytes > 0 && !tensor->data) ||
            __builtin_add_overflow(total, bytes, &total))
            return error_set(err, "tensor %zu (%s) needs a name, data, and a valid dtype and shape",
                             i, tensor->name ? tensor->name : "unnamed");
        if (!text_is_utf8(tensor->name))
            return error_set(err, "the tensor name %s is not UTF-8", tensor->name);
        size_t slot = hash_name(tensor->name) % slots;
        while (seen[slot] && strcmp(seen[slot], tensor->name) != 0)
            slot = (slot + 1) % slots;
        if (seen[slot] || strcmp(tensor->name, METADATA) == 0)
            return error_set(err, "the tensor name %s is taken", tensor->name);
        seen[slot] = tensor->name;
    }
    return 0;
}

/* Wider dtypes come first, which aligns every tensor although the format allows no padding. */
static void place_tensors(const struct dettrain_state *state, struct safetensors_plan *plan)
{
    size_t placed = 0;
    for (int width = 8; width > 0 && placed < state->tensor_count; width /= 2) {
        for (size_t i = 0; i < state->tensor_count; i++) {
            if (dtype_bytes(state->tensors[i].dtype) != width)
                continue;
            plan->order[placed++] = i;
            plan->offsets[i] = plan->file_size;
            plan->file_size += (size_t)dettrain_tensor_bytes(&state->tensors[i]);
        }
    }
}

static void describe_tensor(struct text *header, const struct dettrain_tensor *tensor,
                            size_t offset)
{
    text_add(header, ",");
    text_add_quoted(header, tensor->name);
    text_add(header, ":{\"dtype\":\"");
    text_add(header, tensor->dtype);
    text_add(header, "\",\"shape\":[");
    for (int i = 0; i < tensor->dims; i++) {
        text_add(header, i ? "," : "");
        text_add_integer(header, tensor->shape[i]);
    }
    text_add(header, "],\"data_offsets\":[");
    text_add_integer(header, (int64_t)offset);
    text_add(header, ",");
    text_add_integer(header, (int64_t)offset + dettrain_tensor_bytes(tensor));
    text_add(header, "]}");
}

static void describe_metadata(struct text *header, const char *key, const char *value)
{
    if (!value)
        return;
    text_add(header, ",");
    text_add_quoted(header, key);
    text_add(header, ":");
    text_add_quoted(header, value);
}

static int fill_plan(const struct dettrain_state *state, const char *const *metadata,
                     struct safetensors_plan *plan, struct error *err)
{
    plan->offsets = calloc(state->tensor_count + 1, sizeof *plan->offsets);
    plan->order = calloc(state->tensor_count + 1, sizeof *plan->order);
    if (!plan->offsets || !plan->order)
        return error_set(err, "out of memory");
    place_tensors(state, plan);

    struct text header = {0};
    text_add_bytes(&header, &(uint64_t){0}, SIZE_BYTES);
    text_add(&header, "{\"__metadata__\":{\"format\":\"pt\"");
    describe_metadata(&header, "note", state->note);
    for (; metadata && *metadata; metadata += 2)
        describe_metadata(&header, metadata[0], metadata[1]);
    text_add(&header, "}");
    for (size_t i = 0; i < state->tensor_count; i++)
        describe_tensor(&header, &state->tensors[i], plan->offsets[i]);
    text_add(&header, "}");
    while (header.size % DATA_ALIGNMENT && !header.failed)
        text_add(&header, " ");
    plan->header = header.bytes;
    plan->header_size = header.size;
    if (header.failed)
        return error_set(err, "out of memory");
    if (header.size > HEADER_MAX)
        return error_set(err, "the names and the note take more than 100 MB");
    uint64_t stated = htole64(header.size - SIZE_BYTES);
    memcpy(header.bytes, &stated, SIZE_BYTES);

    for (size_t i = 0; i < state->tensor_count; i++)
        plan->offsets[i] += plan->header_size;
    plan->file_size += plan->header_size;
    return 0;
}

int safetensors_plan_checked(const struct dettrain_state *state, const char *const *metadata,
                             struct safetensors_plan *plan, struct error *err)
{
    *plan = (struct safetensors_plan){0};
    if (fill_plan(state, metadata, plan, err) == 0)
        return 0;
    safetensors_plan_clear(plan);
    return -1;
}

int safetensors_plan(const struct dettrain_state *state, struct safetensors_plan *plan,
                     struct error *err)
{
    *plan = (struct safetensors_plan){0};
    if (safetensors_check(state, err) < 0)
        return -1;
    return safetensors_plan_checked(state, NULL, plan, err);
}

void safetensors_plan_clear(struct safetensors_plan *plan)
{
    free(plan->header);
    free(plan->offsets);
    free(plan->order);
    *plan = (struct safetensors_plan){0};
}

static bool parse_tensor(const json_t *entry, const char *data, size_t data_size,
                         struct dettrain_tensor *tensor)
{
    json_t *shape;
    json_int_t start;
    json_int_t end;
    if (json_unpack((json_t *)entry, "{ss so s[II]}", "dtype", &tensor->dtype, "shape", &shape,
                    "data_offsets", &start, &end) < 0 ||
        !json_is_array(shape) || json_array_size(shape) > DETTRAIN_DIMS_MAX)
        return false;
    JSON_EACH(extent, shape)
        tensor->shape[tensor->dims++] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    if (start < 0 || end < start || (size_t)end > data_size)
        return false;
    tensor->data = data + start;
    return dettrain_tensor_bytes(tensor) == end - start;
}

const char *safetensors_metadata(const struct safetensors_view *view, const char *key)
{
    return json_string_value(json_object_get(json_at(view->header, METADATA), key));
}

static int fill_view(const char *bytes, size_t size, struct safetensors_view *view,
                     struct error *err)
{
    uint64_t stated = 0;
    if (size >= SIZE_BYTES)
        memcpy(&stated, bytes, SIZE_BYTES);
    stated = le64toh(stated);
    if (size < SIZE_BYTES || stated > HEADER_MAX || stated > size - SIZE_BYTES)
        return error_set(err, "not a safetensors file");
    view->header = json_loadb(bytes + SIZE_BYTES, stated, JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_object(view->header))
        return error_set(err, "the safetensors header is malformed");
    view->tensors = calloc(json_object_size(view->header) + 1, sizeof *view->tensors);
    if (!view->tensors)
        return error_set(err, "out of memory");
    view->note = safetensors_metadata(view, "note");

    size_t data_start = SIZE_BYTES + stated;
    const char *name;
    json_t *entry;
    json_object_foreach(view->header, name, entry) {
        if (strcmp(name, METADATA) == 0)
            continue;
        struct dettrain_tensor *tensor = &view->tensors[view->count++];
        tensor->name = name;
        if (!parse_tensor(entry, bytes + data_start, size - data_start, tensor))
            return error_set(err, "the tensor %s is malformed or cut short", name);
    }
    return 0;
}

int safetensors_parse(const void *bytes, size_t size, struct safetensors_view *view,
                      struct error *err)
{
    *view = (struct safetensors_view){0};
    if (fill_view(bytes, size, view, err) == 0)
        return 0;
    safetensors_view_clear(view);
    return -1;
}

void safetensors_view_clear(struct safetensors_view *view)
{
    json_decref(view->header);
    free(view->tensors);
    *view = (struct safetensors_view){0};
}
