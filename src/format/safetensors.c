#include "format/safetensors.h"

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
        if (strcmp(dtypes[i].name, dtype) == 0)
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

/* Wider dtypes come first, which aligns every tensor although the format allows no padding. */
static int place_tensors(const struct dettrain_state *state, struct safetensors_plan *plan,
                         struct error *err)
{
    int64_t end = 0;
    for (int width = 8; width >= 0; width = width ? width / 2 : -1) {
        for (size_t i = 0; i < state->tensor_count; i++) {
            const struct dettrain_tensor *tensor = &state->tensors[i];
            if (dtype_bytes(tensor->dtype) != width)
                continue;
            int64_t bytes = dettrain_tensor_bytes(tensor);
            plan->offsets[i] = (size_t)end;
            if (!tensor->name || bytes < 0 || (bytes > 0 && !tensor->data) ||
                __builtin_add_overflow(end, bytes, &end))
                return error_set(err,
                                 "tensor %zu (%s) needs a name, data, and a valid dtype and shape",
                                 i, tensor->name ? tensor->name : "unnamed");
        }
    }
    plan->file_size = (size_t)end;
    return 0;
}

static int describe_tensor(json_t *header, const struct dettrain_tensor *tensor, size_t offset,
                           struct error *err)
{
    if (json_object_get(header, tensor->name))
        return error_set(err, "the tensor name %s is taken", tensor->name);
    json_t *shape = json_array();
    for (int i = 0; i < tensor->dims; i++)
        json_array_append_new(shape, json_integer(tensor->shape[i]));
    json_int_t start = (json_int_t)offset;
    json_t *entry = json_pack("{ss so s[II]}", "dtype", tensor->dtype, "shape", shape,
                              "data_offsets", start, start + dettrain_tensor_bytes(tensor));
    if (json_object_set_new(header, tensor->name, entry) < 0)
        return error_set(err, "the tensor name %s is not UTF-8", tensor->name);
    return 0;
}

static int fill_plan(const struct dettrain_state *state, struct safetensors_plan *plan,
                     struct error *err)
{
    json_auto_t *header = json_pack("{s{ss}}", METADATA, "format", "pt");
    plan->offsets = calloc(state->tensor_count + 1, sizeof *plan->offsets);
    if (!header || !plan->offsets)
        return error_set(err, "out of memory");
    if (state->note &&
        json_object_set_new(json_at(header, METADATA), "note", json_string(state->note)) < 0)
        return error_set(err, "the note is not UTF-8");
    if (place_tensors(state, plan, err) < 0)
        return -1;
    for (size_t i = 0; i < state->tensor_count; i++)
        if (describe_tensor(header, &state->tensors[i], plan->offsets[i], err) < 0)
            return -1;

    AUTO_FREE char *text = json_dumps(header, JSON_COMPACT);
    size_t length = text ? strlen(text) : 0;
    plan->header_size =
        (SIZE_BYTES + length + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
    if (plan->header_size > HEADER_MAX)
        return error_set(err, "the names and the note take more than 100 MB");
    plan->header = malloc(plan->header_size);
    if (!text || !plan->header)
        return error_set(err, "out of memory");
    uint64_t stated = htole64(plan->header_size - SIZE_BYTES);
    memset(plan->header, ' ', plan->header_size);
    memcpy(mempcpy(plan->header, &stated, SIZE_BYTES), text, length);

    for (size_t i = 0; i < state->tensor_count; i++)
        plan->offsets[i] += plan->header_size;
    plan->file_size += plan->header_size;
    return 0;
}

int safetensors_plan(const struct dettrain_state *state, struct safetensors_plan *plan,
                     struct error *err)
{
    *plan = (struct safetensors_plan){0};
    if (fill_plan(state, plan, err) == 0)
        return 0;
    safetensors_plan_clear(plan);
    return -1;
}

void safetensors_plan_clear(struct safetensors_plan *plan)
{
    free(plan->header);
    free(plan->offsets);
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
    view->note = json_string_value(json_object_get(json_at(view->header, METADATA), "note"));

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
