/* The tensors of one save, wherever the caller has them. */
#ifndef CLIENT_SOURCE_H
#define CLIENT_SOURCE_H

#include <dettrain.h>

struct source {
    struct dettrain *run;
    const struct dettrain_state *state;
    const struct dettrain_save_options *options;
};

bool source_has_trait(const struct source *source, size_t index, enum dettrain_trait trait);

/* Copies a tensor to `to`. From the GPU, that is only begun: see gpu_copy. */
int source_copy(const struct source *source, size_t index, void *to);

/* Passes a tensor's bytes to `sink`, in pieces, using little memory. */
typedef int source_sink_fn(void *context, const void *bytes, size_t size);
int source_read(const struct source *source, size_t index, source_sink_fn *sink, void *context);

#endif
