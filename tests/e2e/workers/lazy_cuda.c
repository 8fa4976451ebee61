/* A stand-in for the CUDA driver on host memory, whose streams run as late as they may: only when
 * something waits for them. Streams are the numbers 0 and 1. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct mark {
    intptr_t stream;
    size_t count;
};

struct work {
    void *to;
    const void *from;
    size_t size;
    void (*function)(void *);
    struct mark after;
};

static struct {
    struct work queue[4096];
    size_t count, done;
} streams[2];

static void reach(struct mark mark)
{
    while (streams[mark.stream].done < mark.count) {
        struct work *work = &streams[mark.stream].queue[streams[mark.stream].done++];
        reach(work->after);
        if (work->function)
            work->function(work->to);
        else if (work->size)
            memcpy(work->to, work->from, work->size);
    }
}

static int add(intptr_t stream, struct work work)
{
    streams[stream].queue[streams[stream].count++] = work;
    return 0;
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, intptr_t stream)
{
    return add(stream, (struct work){.to = to, .from = from, .size = size});
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, intptr_t stream)
{
    return cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

int cuLaunchHostFunc(intptr_t stream, void (*function)(void *), void *argument)
{
    return add(stream, (struct work){.to = argument, .function = function});
}

int cuStreamWaitEvent(intptr_t stream, const struct mark *event)
{
    return add(stream, (struct work){.after = *event});
}

int cuStreamSynchronize(intptr_t stream)
{
    reach((struct mark){stream, streams[stream].count});
    return 0;
}

int cuEventCreate(struct mark **event)
{
    return !(*event = calloc(1, sizeof **event));
}

int cuEventRecord(struct mark *event, intptr_t stream)
{
    *event = (struct mark){stream, streams[stream].count};
    return 0;
}

int cuEventSynchronize(const struct mark *event)
{
    reach(*event);
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context)
{
    *context = streams;
    return 0;
}

int succeed(void)
{
    return 0;
}

#define SUCCEEDS(name) int name(void) __attribute__((alias("succeed")))
SUCCEEDS(cuGetErrorString);
SUCCEEDS(cuDeviceGet);
SUCCEEDS(cuDevicePrimaryCtxRelease_v2);
SUCCEEDS(cuCtxPushCurrent_v2);
SUCCEEDS(cuCtxPopCurrent_v2);
SUCCEEDS(cuMemHostRegister_v2);
SUCCEEDS(cuMemHostUnregister);
SUCCEEDS(cuEventDestroy_v2);
