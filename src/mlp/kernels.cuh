/* What lies between the matrix products. No sum uses atomics, so results repeat bit for bit. */
#ifndef MLP_KERNELS_CUH
#define MLP_KERNELS_CUH

#include "mlp.h"

enum { WARP = 32, THREADS = 256, FUSED_CLASSES_MAX = 32 };

/* From Hopper on, a kernel is started while the one before it ends, and waits for it here. The
 * inputs must not be __restrict__, which would let the compiler read them before the wait. */
__device__ static void await_inputs()
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
}

__device__ static float warp_sum(float value)
{
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
    return value;
}

/* A block for each record. */
__global__ static void gather(dataset set, const int64_t *records, float *values, int32_t *labels)
{
    __shared__ int64_t record; /* it is in the host's memory: read it once */
    await_inputs();
    if (threadIdx.x == 0)
        record = records[blockIdx.x];
    __syncthreads();
    if (threadIdx.x == THREADS - 1)
        labels[blockIdx.x] = set.labels[record];
    float *row = values + (size_t)blockIdx.x * set.width;
    size_t first = record * set.width;
#pragma unroll 4
    for (int i = threadIdx.x; i < set.width; i += THREADS)
        row[i] = set.floats ? __ldg(set.floats + first + i)
                            : (float)__ldg(set.bytes + first + i) / UINT8_MAX;
}

/* By one warp: adds a record's first `columns` metrics, and gives the gradient of its logits. */
__device__ static void score_record(const float *logits, int classes, int label, float scale,
                                    float *errors, double *metrics, int columns)
{
    int guess = 0;
    float top = logits[0];
    for (int i = threadIdx.x; i < classes; i += WARP)
        if (logits[i] > top)
            top = logits[guess = i];
    for (int distance = WARP / 2; distance > 0; distance /= 2) {
        float rival_top = __shfl_xor_sync(~0U, top, distance);
        int rival = __shfl_xor_sync(~0U, guess, distance);
        if (rival_top > top || (rival_top == top && rival < guess))
            top = rival_top, guess = rival;
    }
    float total = 0;
    for (int i = threadIdx.x; i < classes; i += WARP)
        total += expf(logits[i] - top);
    total = warp_sum(total);
    for (int i = threadIdx.x; i < classes; i += WARP)
        errors[i] = (expf(logits[i] - top) / total - (i == label)) * scale;
    /* No other thread adds to these: an atomic is used only because it need not wait for a read. */
    if (threadIdx.x == METRIC_LOSS)
        atomicAdd(&metrics[METRIC_LOSS], logf(total) + (top - logits[label]));
    if (threadIdx.x == METRIC_ACCURACY && columns > METRIC_ACCURACY)
        atomicAdd(&metrics[METRIC_ACCURACY], guess == label);
}

struct scoring {
    const int32_t *labels;
    int classes;
    float scale;
    float *errors;
    double *metrics;
    int columns;
};

/* A warp for each record. */
__global__ static void score(scoring job, const float *logits)
{
    size_t row = blockIdx.x;
    await_inputs();
    score_record(logits + row * job.classes, job.classes, job.labels[row], job.scale,
                 job.errors + row * job.classes, job.metrics + row * job.columns, job.columns);
}

/* The whole last layer where it has few classes, which suits cuBLAS badly: the logits, the score,
 * and the gradient before the previous ReLU, unless `input_errors` is NULL. A block per record. */
__global__ static void classify(scoring job, const float *inputs, int width, const float *matrix,
                                const float *biases, float *input_errors)
{
    __shared__ float logits[FUSED_CLASSES_MAX], errors[FUSED_CLASSES_MAX];
    size_t row = blockIdx.x;
    inputs += row * width;
    await_inputs();
    int label = job.labels[row];
    for (int c = threadIdx.x / WARP; c < job.classes; c += blockDim.x / WARP) {
        float sum = 0, bias = biases[c];
#pragma unroll 16
        for (int i = threadIdx.x % WARP; i < width; i += WARP)
            sum += inputs[i] * matrix[c * width + i];
        sum = warp_sum(sum);
        if (threadIdx.x % WARP == 0)
            logits[c] = sum + bias;
    }
    __syncthreads();
    if (threadIdx.x < WARP)
        score_record(logits, job.classes, label, job.scale, errors, job.metrics + row * job.columns,
                     job.columns);
    __syncthreads();
    if (threadIdx.x < job.classes)
        job.errors[row * job.classes + threadIdx.x] = errors[threadIdx.x];
    for (int i = threadIdx.x; input_errors && i < width; i += blockDim.x) {
        float sum = 0;
        for (int c = 0; c < job.classes; c++)
            sum += errors[c] * matrix[c * width + i];
        input_errors[row * width + i] = inputs[i] > 0 ? sum : 0;
    }
}

/* Takes errors back through a ReLU, four at a time: the arrays are padded for that. */
__global__ static void deactivate(float4 *errors, const float4 *values, size_t count)
{
    size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x;
    await_inputs();
    if (i >= count)
        return;
    float4 error = errors[i], value = values[i];
    errors[i] = {value.x > 0 ? error.x : 0, value.y > 0 ? error.y : 0, value.z > 0 ? error.z : 0,
                 value.w > 0 ? error.w : 0};
}

/* A block of WARP by WARP threads for each WARP columns. */
__global__ static void sum_columns(const float *errors, int rows, int width, float *sums)
{
    __shared__ float partial[WARP][WARP + 1];
    int first = blockIdx.x * WARP, x = threadIdx.x % WARP, y = threadIdx.x / WARP;
    float sum = 0;
    await_inputs();
#pragma unroll 8
    for (int row = y; row < rows; row += WARP)
        sum += first + x < width ? errors[(size_t)row * width + first + x] : 0;
    partial[y][x] = sum;
    __syncthreads();
    sum = warp_sum(partial[x][y]);
    if (x == 0 && first + y < width)
        sums[first + y] = sum;
}

/* Four weights a thread. */
__global__ static void descend(dettrain_update update, schedule learning_rate)
{
    size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x;
    await_inputs();
    if (i >= update.count / 4)
        return;
    float4 *weights = (float4 *)update.weights;
    float4 *means = (float4 *)update.state[0], *squares = (float4 *)update.state[1];
    float4 gradient = ((const float4 *)update.gradients)[i];
    float4 weight = weights[i], mean = means[i], square = squares[i];
    struct adam adam = adam_at(learning_rate, *update.number);
    adam_step(adam, gradient.x, &weight.x, &mean.x, &square.x);
    adam_step(adam, gradient.y, &weight.y, &mean.y, &square.y);
    adam_step(adam, gradient.z, &weight.z, &mean.z, &square.z);
    adam_step(adam, gradient.w, &weight.w, &mean.w, &square.w);
    weights[i] = weight, means[i] = mean, squares[i] = square;
}

#endif
