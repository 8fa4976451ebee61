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
    size_t *order;   /* the tensors' indices, as they follow one another in the file */
    size_t file_size;
};

int safetensors_plan(const struct dettrain_state *state, struct safetensors_plan *plan,
                     struct error *err);

/* Its two halves. `metadata` is NULL, or keys and values in turn up to a NULL key; a NULL value is
 * left out. */
int safetensors_check(const struct dettrain_state *state, struct error *err);
int safetensors_plan_checked(const struct dettrain_state *state, const char *const *metadata,
                             struct safetensors_plan *plan, struct error *err);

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

/* NULL if there is no such key. */
const char *safetensors_metadata(const struct safetensors_view *view, const char *key);

#endif
