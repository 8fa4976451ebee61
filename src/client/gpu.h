/* Saves from a GPU, through the CUDA driver that the worker has already loaded. */
#ifndef CLIENT_GPU_H
#define CLIENT_GPU_H

#include "client/source.h"

#include <jansson.h>

struct gpu;

/* Makes run->gpu at the first call. The calls below stand between these two. */
int gpu_enter(struct dettrain *run, const struct dettrain_save_options *options);
void gpu_leave(struct gpu *gpu);

/* Waits for the bytes, and passes them on. */
int gpu_read(struct gpu *gpu, const void *from, size_t size, source_sink_fn *sink, void *context);

/* Without this, copies to that memory are still right, but the caller waits for them. */
bool gpu_pin(struct gpu *gpu, void *bytes, size_t size);

/* Asks for room on the device for the `size` bytes that gpu_copy will get. */
void gpu_borrow(struct gpu *gpu, size_t size);

/* Copies the bytes as they are at this point of the worker's stream. */
int gpu_copy(struct gpu *gpu, void *to, const void *from, size_t size);

/* Takes `head`, and sends it to the agent with `fd` once all those copies have arrived. */
int gpu_hand_over(struct gpu *gpu, json_t *head, int fd);

/* These need no gpu_enter, and do nothing if no GPU was used. */

/* Waits until the last save is with the agent. */
int gpu_finish(struct dettrain *run);
void gpu_unpin(struct gpu *gpu, void *bytes);
void gpu_destroy(struct gpu *gpu);

#endif
