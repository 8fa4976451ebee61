#include "client/client.h"

#include "util/alloc.h"

#include <sys/param.h>

enum { PIECE_BYTES = 4 << 20 };

struct place {
    const char *bytes;
    size_t size;
    bool on_gpu;
};

bool source_has_trait(const struct source *source, size_t index, enum dettrain_trait trait)
{
    const struct dettrain_save_options *options = source->options;
    if (trait == DETTRAIN_TENSOR_REPLICATED && options->flags & DETTRAIN_SAVE_REPLICATED)
        return true;
    return options->traits && options->traits[index] & trait;
}

static int locate(const struct source *source, size_t index, struct place *place)
{
    const struct dettrain_save_options *options = source->options;
    const struct dettrain_tensor *tensor = &source->state->tensors[index];
    *place = (struct place){tensor->data, (size_t)dettrain_tensor_bytes(tensor),
                            source_has_trait(source, index, DETTRAIN_TENSOR_ON_GPU)};
    if (place->size == 0 || !source_has_trait(source, index, DETTRAIN_TENSOR_INDIRECT))
        return 0;
    if (!options->locate)
        return dettrain_set_error("the indirect tensor %s needs `locate`", tensor->name);
    place->bytes = options->locate(options->context, index, &place->on_gpu);
    return place->bytes ? 0 : -1;
}

int source_copy(const struct source *source, size_t index, void *to)
{
    const struct dettrain_save_options *options = source->options;
    struct place place;
    if (locate(source, index, &place) < 0)
        return -1;
    if (place.size == 0)
        return 0;
    if (place.on_gpu)
        return gpu_copy(source->run->gpu, to, place.bytes, place.size);
    if (options->copy)
        return options->copy(options->context, to, place.bytes, place.size) < 0 ? -1 : 0;
    memcpy(to, place.bytes, place.size);
    return 0;
}

int source_read(const struct source *source, size_t index, source_sink_fn *sink, void *context)
{
    const struct dettrain_save_options *options = source->options;
    struct place place;
    if (locate(source, index, &place) < 0)
        return -1;
    if (place.size == 0)
        return 0;
    if (place.on_gpu)
        return gpu_read(source->run->gpu, place.bytes, place.size, sink, context);
    if (!options->copy)
        return sink(context, place.bytes, place.size);
    AUTO_FREE char *piece = malloc(MIN(place.size, PIECE_BYTES));
    if (!piece)
        return dettrain_set_error("out of memory");
    for (size_t done = 0; done < place.size; done += PIECE_BYTES) {
        size_t size = MIN(place.size - done, PIECE_BYTES);
        if (options->copy(options->context, piece, place.bytes + done, size) < 0 ||
            sink(context, piece, size) < 0)
            return -1;
    }
    return 0;
}
