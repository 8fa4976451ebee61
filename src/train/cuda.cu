/* GPUs and NCCL. The host runs a few steps ahead of the device, and waits only for a ticket or a
 * copy. Reductions and updates have a stream of their own, beside the backward pass. */
extern "C" {
#include "train/backend.h"
#include "train/patience.h"

__attribute__((visibility("default"))) backend_open_fn backend_open_cuda;
}

#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <nccl.h>
#include <stdlib.h>

enum { TICKETS = 3, BLOCK_THREADS = 256 };

/* A graph holds addresses, so each ticket has its own. */
struct slot {
    struct ticket *ticket;
    cudaEvent_t done;
    cudaGraphExec_t graphs[STEP_KINDS];
};

struct gpu : backend {
    cudaStream_t passes, updates;
    cudaEvent_t marker;
    struct slot slots[TICKETS];
    int turn;
    void *memory;
    int64_t *number;
    ncclComm_t comm;
    __nv_bfloat16 *halves;
};

static gpu *gpu_of(backend *base)
{
    return static_cast<gpu *>(base);
}

/* Each returns -1 from the calling function if its call fails. */
#define CUDA(call)                                                                                 \
    do {                                                                                           \
        if (cudaError_t code = (call))                                                             \
            return self->settings.set_error("%s, in %s", cudaGetErrorString(code), #call);         \
    } while (0)
#define TRY(call)                                                                                  \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            return -1;                                                                             \
    } while (0)

template <typename To, typename From>
__global__ static void convert(To *to, const From *from, size_t count)
{
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        to[i] = from[i];
}

__global__ static void accumulate(float *to, const float *from, size_t count)
{
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        to[i] += from[i];
}

template <typename To, typename From>
static int launch(gpu *self, void (*kernel)(To *, const From *, size_t), To *to, const From *from,
                  size_t count)
{
    unsigned blocks = (count + BLOCK_THREADS - 1) / BLOCK_THREADS;
    cudaLaunchConfig_t config = {dim3(blocks), dim3(BLOCK_THREADS), 0, self->updates};
    CUDA(cudaLaunchKernelEx(&config, kernel, to, from, count));
    return 0;
}

/* The communicator does not block, so that its calls too can be given up on. */
static int await_nccl(gpu *self, ncclResult_t result, const char *what)
{
    for (double since_s = clock_steady_s(); result == ncclInProgress;) {
        TRY(keep_waiting(self, since_s, what));
        if (ncclResult_t failure = ncclCommGetAsyncError(self->comm, &result))
            result = failure;
    }
    if (result == ncclSuccess)
        return 0;
    return self->settings.set_error("%s failed: %s. %s", what, ncclGetErrorString(result),
                                    ncclGetLastError(self->comm));
}

static int await_event(gpu *self, cudaEvent_t event)
{
    static const char what[] = "a step's work with NCCL";
    double since_s = clock_steady_s();
    cudaError_t work_on_the_gpu;
    while ((work_on_the_gpu = cudaEventQuery(event)) == cudaErrorNotReady) {
        if (self->comm)
            TRY(await_nccl(self, ncclInProgress, what));
        TRY(keep_waiting(self, since_s, what));
    }
    CUDA(work_on_the_gpu);
    return 0;
}

static int order(gpu *self, cudaStream_t first, cudaStream_t then)
{
    CUDA(cudaEventRecord(self->marker, first));
    CUDA(cudaStreamWaitEvent(then, self->marker));
    return 0;
}

static int connect_ranks(backend *base)
{
    gpu *self = gpu_of(base);
    const backend_settings *settings = &self->settings;
    if (settings->compress)
        CUDA(cudaMalloc(&self->halves, settings->bucket_floats * sizeof *self->halves));
    ncclUniqueId id = {};
    if (settings->info.rank == 0)
        TRY(await_nccl(self, ncclGetUniqueId(&id), "starting NCCL"));
    TRY(settings->broadcast(settings->run, DETTRAIN_GLOBAL, &id, sizeof id));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclResult_t result =
        ncclCommInitRankConfig(&self->comm, settings->info.size, id, settings->info.rank, &config);
    return await_nccl(self, result ? result : ncclInProgress, "starting NCCL");
}

static void close_gpu(backend *base, bool failed)
{
    gpu *self = gpu_of(base);
    /* NCCL waits for the graphs that use it. */
    for (slot &each : self->slots)
        for (cudaGraphExec_t graph : each.graphs)
            if (graph)
                cudaGraphExecDestroy(graph);
    if (self->comm && !failed && await_nccl(self, ncclCommFinalize(self->comm), "ending NCCL") == 0)
        ncclCommDestroy(self->comm);
    else if (self->comm)
        ncclCommAbort(self->comm);

    for (slot &each : self->slots) {
        cudaFreeHost(each.ticket);
        if (each.done)
            cudaEventDestroy(each.done);
    }
    cudaFree(self->halves);
    cudaFree(self->number);
    cudaFree(self->memory);
    if (self->marker)
        cudaEventDestroy(self->marker);
    if (self->passes)
        cudaStreamDestroy(self->passes);
    if (self->updates)
        cudaStreamDestroy(self->updates);
    free(self);
}

static int zero(backend *self, void *memory, size_t size, void *stream)
{
    CUDA(cudaMemsetAsync(memory, 0, size, (cudaStream_t)stream));
    return 0;
}

static void *allocate(backend *base, size_t size)
{
    gpu *self = gpu_of(base);
    if (cudaError_t code = cudaMalloc(&self->memory, size)) {
        self->settings.set_error("cannot get %zu bytes on the GPU for the model: %s", size,
                                 cudaGetErrorString(code));
        return NULL;
    }
    return zero(self, self->memory, size, self->passes) < 0 ? NULL : self->memory;
}

static int copy(backend *base, void *to, const void *from, size_t size)
{
    gpu *self = gpu_of(base);
    /* The copy itself would wait for a stuck collective without a limit. */
    CUDA(cudaEventRecord(self->marker, self->passes));
    TRY(await_event(self, self->marker));
    CUDA(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, self->passes));
    CUDA(cudaStreamSynchronize(self->passes));
    return 0;
}

static int add(backend *base, float *to, const float *from, size_t count)
{
    return launch(gpu_of(base), accumulate, to, from, count);
}

static ticket *take_ticket(backend *base)
{
    gpu *self = gpu_of(base);
    self->turn = (self->turn + 1) % TICKETS;
    slot *next = &self->slots[self->turn];
    return await_event(self, next->done) < 0 ? NULL : next->ticket;
}

static int queue_step(gpu *self, int (*issue)(void *), void *context)
{
    /* Every thread of an update reads the number, which would be slow from the host's memory. */
    const int64_t *number = &self->slots[self->turn].ticket->update_number;
    TRY(order(self, self->passes, self->updates));
    TRY(launch(self, convert<int64_t, int64_t>, self->number, number, 1));
    TRY(issue(context));
    return order(self, self->updates, self->passes);
}

static int record_step(gpu *self, int (*issue)(void *), void *context, cudaGraphExec_t *replay)
{
    cudaGraph_t graph = NULL;
    CUDA(cudaStreamBeginCapture(self->passes, cudaStreamCaptureModeRelaxed));
    int result = queue_step(self, issue, context);
    cudaError_t recording_a_graph = cudaStreamEndCapture(self->passes, &graph);
    if (result == 0 && recording_a_graph == cudaSuccess)
        recording_a_graph = cudaGraphInstantiateWithFlags(replay, graph, 0);
    if (graph)
        cudaGraphDestroy(graph);
    TRY(result);
    CUDA(recording_a_graph);
    return 0;
}

static int submit(backend *base, int kind, int (*issue)(void *), void *context)
{
    gpu *self = gpu_of(base);
    slot *current = &self->slots[self->turn];
    if (kind == STEP_UNREPEATABLE) {
        TRY(queue_step(self, issue, context));
    } else {
        if (!current->graphs[kind])
            TRY(record_step(self, issue, context, &current->graphs[kind]));
        CUDA(cudaGraphLaunch(current->graphs[kind], self->passes));
    }
    CUDA(cudaEventRecord(current->done, self->passes));
    return 0;
}

static int follow(backend *base, void *stream)
{
    return order(gpu_of(base), (cudaStream_t)stream, gpu_of(base)->updates);
}

static int all_reduce(gpu *self, void *values, size_t count, ncclDataType_t type,
                      cudaStream_t stream)
{
    return await_nccl(self, ncclAllReduce(values, values, count, type, ncclSum, self->comm, stream),
                      "a reduction with NCCL");
}

static int reduce(backend *base, float *array, span bucket, span *mine, const float **sums)
{
    gpu *self = gpu_of(base);
    float *terms = array + bucket.first;
    *mine = bucket;
    *sums = terms;
    if (!self->settings.compress)
        return all_reduce(self, terms, bucket.count, ncclFloat, self->updates);
    TRY(launch(self, convert<__nv_bfloat16, float>, self->halves, terms, bucket.count));
    TRY(all_reduce(self, self->halves, bucket.count, ncclBfloat16, self->updates));
    return launch(self, convert<float, __nv_bfloat16>, terms, self->halves, bucket.count);
}

/* Every rank has updated everything: a GPU does that in less time than a second collective. */
static int share(backend *, float *, span)
{
    return 0;
}

static int broadcast(backend *base, float *array, span part)
{
    gpu *self = gpu_of(base);
    float *values = array + part.first;
    return await_nccl(
        self, ncclBroadcast(values, values, part.count, ncclFloat, 0, self->comm, self->passes),
        "the broadcast of the model");
}

static int sum(backend *base, double *values, size_t count)
{
    return all_reduce(gpu_of(base), values, count, ncclDouble, gpu_of(base)->passes);
}

static const backend_ops gpu_ops = {
    .connect = connect_ranks,
    .close = close_gpu,
    .allocate = allocate,
    .copy = copy,
    .zero = zero,
    .add = add,
    .take_ticket = take_ticket,
    .submit = submit,
    .follow = follow,
    .reduce = reduce,
    .share = share,
    .broadcast = broadcast,
    .sum = sum,
};

static int prepare(gpu *self)
{
    int driver_version = 0;
    cudaDriverGetVersion(&driver_version);
    if (driver_version == 0)
        return self->settings.set_error("this node has no NVIDIA driver");
    CUDA(cudaSetDevice(self->settings.info.device));
    CUDA(cudaStreamCreateWithFlags(&self->passes, cudaStreamNonBlocking));
    CUDA(cudaStreamCreateWithFlags(&self->updates, cudaStreamNonBlocking));
    CUDA(cudaEventCreateWithFlags(&self->marker, cudaEventDisableTiming));
    CUDA(cudaMalloc(&self->number, sizeof *self->number));
    for (slot &each : self->slots) {
        CUDA(cudaMallocHost(&each.ticket, ticket_bytes(self->settings.capacity)));
        CUDA(cudaEventCreateWithFlags(&each.done, cudaEventDisableTiming));
    }
    self->stream = self->passes;
    self->update_stream = self->updates;
    self->update_number = self->number;
    return 0;
}

backend *backend_open_cuda(const backend_settings *settings)
{
    gpu *self = (gpu *)calloc(1, sizeof *self);
    if (!self) {
        settings->set_error("out of memory");
        return NULL;
    }
    self->ops = &gpu_ops;
    self->settings = *settings;
    if (prepare(self) == 0)
        return self;
    close_gpu(self, true);
    return NULL;
}
