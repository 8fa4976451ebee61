/* The safetensors file format: a 64-bit size, a JSON header, then the tensors with no gaps. */
#ifndef FORMAT_SAFETENSORS_H
#define FORMAT_SAFETENSORS_H

#include "util/error.h"

#include <dettrain.h>
#include <jansson.h>

struct safetensors_plan {
    char *header; /* the file's first bytes */
    size_t header_size;
    size_t *offsets; /* of each tensor in the file; each is aligned for its dtype */
    size_t file_size;
};

int safetensors_plan(const struct dettrain_state *state, struct safetensors_plan *plan,
                     struct error *err);
void safetensors_plan_clear(struct safetensors_plan *plan);

/* Tensors point into the file's bytes, and names into `header`. */
struct safetensors_view {
    json_t *header;
    struct dettrain_tensor *tensors;
    size_t count;
    const char *note;
};

/* Bytes after the last tensor are ignored. */
int safetensors_parse(const void *bytes, size_t size, struct safetensors_view *view,
                      struct error *err);
void safetensors_view_clear(struct safetensors_view *view);

#endif
