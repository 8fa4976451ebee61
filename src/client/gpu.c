/* On the worker's stream, tensors are copied to borrowed memory on the device, which is some thirty
 * times faster than leaving it; so nothing that the worker queues later can tear them. From there
 * they leave on a side stream. What finds no room leaves on the worker's stream. */
#include "client/client.h"

#include "util/alloc.h"

#include <dlfcn.h>
#include <sys/param.h>

enum { PIECE_BYTES = 8 << 20 };

/* From cuda.h, which a build need not have. */
enum { EVENT_BLOCKING_SYNC = 1, EVENT_DISABLE_TIMING = 2, HOST_REGISTER_PORTABLE = 1 };

struct driver {
    int (*error_text)(int result, const char **text);
    int (*device_get)(int *device, int ordinal);
    int (*context_retain)(void **context, int device);
    int (*context_release)(int device);
    int (*context_push)(void *context);
    int (*context_pop)(void **context);
    int (*pin)(void *bytes, size_t size, unsigned flags);
    int (*unpin)(void *bytes);
    int (*copy_within)(void *to, const void *from, size_t size, void *stream);
    int (*copy_out)(void *to, const void *from, size_t size, void *stream);
    int (*event_create)(void **event, unsigned flags);
    int (*event_destroy)(void *event);
    int (*event_record)(void *event, void *stream);
    int (*event_wait)(void *event);
    int (*stream_follow)(void *stream, void *event, unsigned flags);
    int (*stream_wait)(void *stream);
    int (*stream_call)(void *stream, void (*function)(void *), void *argument);
};

/* In the order of struct driver. */
static const char *const SYMBOLS[] = {
    "cuGetErrorString",
    "cuDeviceGet",
    "cuDevicePrimaryCtxRetain",
    "cuDevicePrimaryCtxRelease_v2",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuMemHostRegister_v2",
    "cuMemHostUnregister",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuStreamWaitEvent",
    "cuStreamSynchronize",
    "cuLaunchHostFunc",
};

_Static_assert(sizeof SYMBOLS == sizeof(struct driver), "a symbol for each function");

/* Bytes that follow one another both in the borrowed memory and in the save's. */
struct stretch {
    char *to;
    const char *from;
    size_t size;
};

struct gpu {
    struct dettrain *run;
    struct driver driver;
    int ordinal, device;
    void *context;
    void *copied, *arrived; /* events */
    char *piece;

    const struct dettrain_save_options *options; /* between gpu_enter and gpu_leave */
    char *borrowed;
    size_t borrowed_left;
    struct text stretches;
    bool copying; /* copies are queued that no hand-over follows yet */

    bool under_way;
    json_t *head;
    int fd;
    _Atomic bool lost_agent;
};

static int check(const struct gpu *gpu, int result, const char *doing)
{
    const char *text = NULL;
    if (result == 0)
        return 0;
    gpu->driver.error_text(result, &text);
    return dettrain_set_error("cannot %s: %s", doing, text ? text : "unknown CUDA error");
}

static int load_driver(struct driver *driver)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *functions[COUNT_OF(SYMBOLS)];
    if (!library)
        return error_set(client_error(), "a tensor is said to be on a GPU, but CUDA is not in use");
    for (size_t i = 0; i < COUNT_OF(SYMBOLS); i++)
        if (!(functions[i] = dlsym(library, SYMBOLS[i])))
            return error_set(client_error(), "the CUDA driver lacks %s", SYMBOLS[i]);
    memcpy(driver, functions, sizeof *driver);
    return 0;
}

static int open_device(struct gpu *gpu)
{
    const struct driver *driver = &gpu->driver;
    static const char doing[] = "open the GPU for saves";
    if (load_driver(&gpu->driver) < 0 ||
        check(gpu, driver->device_get(&gpu->device, gpu->ordinal), doing) < 0 ||
        check(gpu, driver->context_retain(&gpu->context, gpu->device), doing) < 0 ||
        check(gpu, driver->context_push(gpu->context), doing) < 0)
        return -1;
    int result = driver->event_create(&gpu->copied, EVENT_DISABLE_TIMING);
    if (result == 0)
        result = driver->event_create(&gpu->arrived, EVENT_DISABLE_TIMING | EVENT_BLOCKING_SYNC);
    driver->context_pop(&(void *){0});
    return check(gpu, result, doing);
}

int gpu_enter(struct dettrain *run, const struct dettrain_save_options *options)
{
    if (!run->gpu) {
        struct gpu *fresh = malloc(sizeof *fresh);
        if (!fresh)
            return dettrain_set_error("out of memory");
        *fresh = (struct gpu){.run = run, .ordinal = options->device};
        if (open_device(fresh) < 0) {
            gpu_destroy(fresh);
            return -1;
        }
        run->gpu = fresh;
    }
    struct gpu *gpu = run->gpu;
    if (options->device != gpu->ordinal)
        return dettrain_set_error("this worker saves from GPU %d, not %d", gpu->ordinal,
                                  options->device);
    gpu->options = options;
    gpu->borrowed_left = gpu->stretches.size = 0;
    gpu->stretches.failed = false;
    return check(gpu, gpu->driver.context_push(gpu->context), "use the GPU");
}

void gpu_leave(struct gpu *gpu)
{
    /* A save that failed part-way must not go on writing to its buffer. */
    if (gpu->copying) {
        gpu->driver.stream_wait(gpu->options->stream);
        gpu->driver.stream_wait(gpu->options->side_stream);
    }
    gpu->copying = false;
    gpu->options = NULL;
    gpu->driver.context_pop(&(void *){0});
}

bool gpu_pin(struct gpu *gpu, void *bytes, size_t size)
{
    return gpu->driver.pin(bytes, size, HOST_REGISTER_PORTABLE) == 0;
}

void gpu_unpin(struct gpu *gpu, void *bytes)
{
    if (gpu->driver.context_push(gpu->context) != 0)
        return;
    gpu->driver.unpin(bytes);
    gpu->driver.context_pop(&(void *){0});
}

int gpu_read(struct gpu *gpu, const void *from, size_t size, source_sink_fn *sink, void *context)
{
    static const char doing[] = "copy from the GPU";
    void *stream = gpu->options->stream;
    if (!gpu->piece) {
        if (!(gpu->piece = aligned_alloc((size_t)getpagesize(), PIECE_BYTES)))
            return dettrain_set_error("out of memory");
        gpu_pin(gpu, gpu->piece, PIECE_BYTES);
    }
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        size_t taken = MIN(size - done, PIECE_BYTES);
        const char *at = (const char *)from + done;
        if (check(gpu, gpu->driver.copy_out(gpu->piece, at, taken, stream), doing) < 0 ||
            check(gpu, gpu->driver.stream_wait(stream), doing) < 0 ||
            sink(context, gpu->piece, taken) < 0)
            return -1;
    }
    return 0;
}

void gpu_borrow(struct gpu *gpu, size_t size)
{
    const struct dettrain_save_options *options = gpu->options;
    gpu->borrowed = options->borrow && size ? options->borrow(options->context, &size) : NULL;
    gpu->borrowed_left = gpu->borrowed ? size : 0;
}

static struct stretch *stretches_end(const struct gpu *gpu)
{
    return (struct stretch *)(gpu->stretches.bytes + gpu->stretches.size);
}

static int stage(struct gpu *gpu, char *to, const void *from, size_t size)
{
    struct stretch *last = gpu->stretches.size ? stretches_end(gpu) - 1 : NULL;
    if (last && last->to + last->size == to)
        last->size += size;
    else
        text_add_bytes(&gpu->stretches, &(struct stretch){to, gpu->borrowed, size}, sizeof *last);
    if (gpu->stretches.failed)
        return dettrain_set_error("out of memory");
    int result = gpu->driver.copy_within(gpu->borrowed, from, size, gpu->options->stream);
    gpu->borrowed += size;
    gpu->borrowed_left -= size;
    return check(gpu, result, "copy within the GPU");
}

int gpu_copy(struct gpu *gpu, void *to, const void *from, size_t size)
{
    gpu->copying = true;
    size_t staged = MIN(size, gpu->borrowed_left);
    if (staged && stage(gpu, to, from, staged) < 0)
        return -1;
    if (staged == size)
        return 0;
    int result = gpu->driver.copy_out((char *)to + staged, (const char *)from + staged,
                                      size - staged, gpu->options->stream);
    return check(gpu, result, "copy from the GPU");
}

/* On the driver's thread, and only if all work before it has succeeded. */
static void on_arrival(void *argument)
{
    struct gpu *gpu = argument;
    gpu->lost_agent = client_send(gpu->run, json_incref(gpu->head), NULL, 0, gpu->fd) < 0;
}

int gpu_hand_over(struct gpu *gpu, json_t *head, int fd)
{
    const struct driver *driver = &gpu->driver;
    void *side = gpu->options->side_stream ? gpu->options->side_stream : gpu->options->stream;
    json_decref(gpu->head);
    gpu->head = head;
    gpu->fd = fd;
    int result = driver->event_record(gpu->copied, gpu->options->stream);
    if (result == 0)
        result = driver->stream_follow(side, gpu->copied, 0);
    /* In pieces, so that the worker's own small copies need not wait behind all of it. */
    for (const struct stretch *stretch = (const struct stretch *)gpu->stretches.bytes;
         stretch && stretch < stretches_end(gpu); stretch++)
        for (size_t done = 0; done < stretch->size && result == 0; done += PIECE_BYTES)
            result = driver->copy_out(stretch->to + done, stretch->from + done,
                                      MIN(stretch->size - done, PIECE_BYTES), side);
    if (result == 0)
        result = driver->stream_call(side, on_arrival, gpu);
    if (result == 0)
        result = driver->event_record(gpu->arrived, side);
    gpu->under_way = result == 0;
    gpu->copying = result != 0;
    return check(gpu, result, "copy from the GPU");
}

int gpu_finish(struct dettrain *run)
{
    struct gpu *gpu = run->gpu;
    if (!gpu || !gpu->under_way)
        return 0;
    gpu->under_way = false;
    if (check(gpu, gpu->driver.event_wait(gpu->arrived), "finish the last save") < 0)
        return -1;
    return gpu->lost_agent ? dettrain_set_error("lost the agent") : 0;
}

void gpu_destroy(struct gpu *gpu)
{
    if (!gpu)
        return;
    if (gpu->piece)
        gpu_unpin(gpu, gpu->piece);
    if (gpu->copied)
        gpu->driver.event_destroy(gpu->copied);
    if (gpu->arrived)
        gpu->driver.event_destroy(gpu->arrived);
    if (gpu->context)
        gpu->driver.context_release(gpu->device);
    json_decref(gpu->head);
    free(gpu->stretches.bytes);
    free(gpu->piece);
    free(gpu);
}
