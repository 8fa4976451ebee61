/* The model's arithmetic on a GPU. Errors go back along the batch's stream, while each layer's
 * gradients are computed beside it. The controller records all of it as one graph. */
#include "kernels.cuh"

#include <cublasLt.h>
#include <stdlib.h>

enum { BRANCHES = 4, SCRATCH_BYTES = 32 << 20 };

/* A stream with the memory that cuBLAS needs on it. */
struct lane {
    cudaStream_t stream;
    void *scratch;
};

struct workspace {
    cublasLtHandle_t blas;
    bool starts_early; /* see await_inputs() */
    lane trunk, branches[BRANCHES];
    cudaEvent_t marker;
    dataset training, validation;
    int32_t *labels;
    /* Each has a row for each record. values[i] is layer i's input, and errors[i] its gradient. */
    float *values[LAYERS_MAX + 1], *errors[LAYERS_MAX + 1];
};

static int check(cudaError_t code, const char *call)
{
    return code ? dettrain_set_error("%s, in %s", cudaGetErrorString(code), call) : 0;
}

static int check(cublasStatus_t code, const char *call)
{
    return code ? dettrain_set_error("%s, in %s", cublasLtGetStatusString(code), call) : 0;
}

static int check(int result, const char *)
{
    return result;
}

/* Returns -1 from the calling function if the call fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (check(call, #call) < 0)                                                                \
            return -1;                                                                             \
    } while (0)

static workspace *workspace_of(const mlp *model)
{
    return (workspace *)model->workspace;
}

static size_t groups(size_t count, size_t size)
{
    return (count + size - 1) / size;
}

template <typename T> static int upload(T **array, size_t count)
{
    const T *on_host = *array;
    if (!on_host)
        return 0;
    TRY(cudaMalloc(array, count * sizeof(T)));
    TRY(cudaMemcpy(*array, on_host, count * sizeof(T), cudaMemcpyDefault));
    return 0;
}

static int upload(dataset *to, dataset set)
{
    if (upload(&set.bytes, set.records * set.width) < 0 ||
        upload(&set.floats, set.records * set.width) < 0 || upload(&set.labels, set.records) < 0)
        return dettrain_set_error("cannot copy the data to the GPU: %s", dettrain_error());
    *to = set;
    return 0;
}

static int start(void *context, int64_t capacity)
{
    mlp *model = (mlp *)context;
    workspace *work = (workspace *)calloc(1, sizeof *work);
    if (!(model->workspace = work))
        return dettrain_set_error("out of memory");
    cudaFuncAttributes compiled;
    TRY(cudaSetDevice(model->info->device));
    TRY(cudaFuncGetAttributes(&compiled, gather));
    work->starts_early = compiled.ptxVersion >= 90;
    TRY(cublasLtCreate(&work->blas));
    TRY(cudaEventCreateWithFlags(&work->marker, cudaEventDisableTiming));
    TRY(cudaMalloc(&work->trunk.scratch, SCRATCH_BYTES));
    for (lane &branch : work->branches) {
        TRY(cudaStreamCreateWithFlags(&branch.stream, cudaStreamNonBlocking));
        TRY(cudaMalloc(&branch.scratch, SCRATCH_BYTES));
    }
    TRY(upload(&work->training, model->training));
    TRY(upload(&work->validation, model->validation));
    TRY(cudaMalloc(&work->labels, capacity * sizeof *work->labels));
    for (int i = 0; i <= model->layers; i++) {
        size_t bytes = groups(capacity * model->widths[i], 4) * sizeof(float4);
        TRY(cudaMalloc(&work->values[i], bytes));
        TRY(cudaMalloc(&work->errors[i], bytes));
    }
    TRY(cudaDeviceSynchronize());
    return 0;
}

/* What is on the GPU goes with the process. */
static void finish(mlp *model)
{
    free(model->workspace);
}

template <typename... Parameters, typename... Arguments>
static cudaError_t launch(const workspace *work, cudaStream_t stream, void (*kernel)(Parameters...),
                          size_t blocks, int threads, Arguments... arguments)
{
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = work->starts_early;
    cudaLaunchConfig_t config = {dim3(blocks), dim3(threads), 0, stream, &early, 1};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

static int order(workspace *work, const lane &first, const lane &then)
{
    TRY(cudaEventRecord(work->marker, first.stream));
    TRY(cudaStreamWaitEvent(then.stream, work->marker));
    return 0;
}

/* A row-major matrix, which a product may take transposed. */
struct factor {
    const float *data;
    int rows, columns;
    cublasOperation_t operation;
};

/* product = left * right, in TF32. cuBLAS is column-major, so it gets the factors swapped. */
static int multiply(workspace *work, const lane &on, factor left, factor right, float *product,
                    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT,
                    const float *biases = NULL)
{
    int rows = left.operation == CUBLAS_OP_N ? left.rows : left.columns;
    int columns = right.operation == CUBLAS_OP_N ? right.columns : right.rows;
    cublasLtMatmulDescOpaque_t how;
    cublasLtMatrixLayoutOpaque_t a, b, c;
    auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
        return cublasLtMatmulDescSetAttribute(&how, attribute, &value, sizeof value);
    };
    TRY(cublasLtMatmulDescInit(&how, CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F));
    TRY(set(CUBLASLT_MATMUL_DESC_TRANSA, right.operation));
    TRY(set(CUBLASLT_MATMUL_DESC_TRANSB, left.operation));
    TRY(set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
    TRY(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, biases));
    TRY(cublasLtMatrixLayoutInit(&a, CUDA_R_32F, right.columns, right.rows, right.columns));
    TRY(cublasLtMatrixLayoutInit(&b, CUDA_R_32F, left.columns, left.rows, left.columns));
    TRY(cublasLtMatrixLayoutInit(&c, CUDA_R_32F, columns, rows, columns));
    /* Kernels are left to cuBLAS's rules: a choice by timing would not repeat after a restart. */
    const float one = 1, zero = 0;
    TRY(cublasLtMatmul(work->blas, &how, &one, right.data, &a, left.data, &b, &zero, product, &c,
                       product, &c, NULL, on.scratch, SCRATCH_BYTES, on.stream));
    return 0;
}

static bool is_fused(const mlp *model, int layer)
{
    return layer == model->layers - 1 && model->widths[layer + 1] <= FUSED_CLASSES_MAX;
}

/* Up to the metrics and the gradient of the logits. */
static int forward(const mlp *model, const dataset &set, const dettrain_batch *batch, int columns)
{
    workspace *work = workspace_of(model);
    cudaStream_t stream = work->trunk.stream = (cudaStream_t)batch->stream;
    int rows = batch->count, last = model->layers - 1;
    scoring job = {work->labels,           model->widths[last + 1], batch->scale,
                   work->errors[last + 1], batch->metrics,          columns};
    TRY(launch(work, stream, gather, rows, THREADS, set, batch->records, work->values[0],
               work->labels));
    for (int layer = 0; layer <= last && !is_fused(model, layer); layer++) {
        int inputs = model->widths[layer], outputs = model->widths[layer + 1];
        TRY(multiply(work, work->trunk, {work->values[layer], rows, inputs, CUBLAS_OP_N},
                     {matrix_of(model, layer)->weights, outputs, inputs, CUBLAS_OP_T},
                     work->values[layer + 1],
                     layer < last ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS,
                     biases_of(model, layer)->weights));
    }
    if (is_fused(model, last))
        TRY(launch(work, stream, classify, rows, THREADS, job, work->values[last],
                   model->widths[last], matrix_of(model, last)->weights,
                   biases_of(model, last)->weights, last > 0 ? work->errors[last] : NULL));
    else
        TRY(launch(work, stream, score, rows, WARP, job, work->values[last + 1]));
    return 0;
}

static int backward(const mlp *model, const dettrain_batch *batch, int layer)
{
    workspace *work = workspace_of(model);
    const lane &for_matrix = work->branches[2 * layer % BRANCHES];
    const lane &for_biases = work->branches[(2 * layer + 1) % BRANCHES];
    int rows = batch->count, inputs = model->widths[layer], outputs = model->widths[layer + 1];
    const dettrain_parameter *matrix = matrix_of(model, layer);
    const float *errors = work->errors[layer + 1];
    TRY(order(work, work->trunk, for_matrix));
    TRY(order(work, work->trunk, for_biases));
    if (layer > 0 && !is_fused(model, layer)) {
        size_t fours = groups((size_t)rows * inputs, 4);
        TRY(multiply(work, work->trunk, {errors, rows, outputs, CUBLAS_OP_N},
                     {matrix->weights, outputs, inputs, CUBLAS_OP_N}, work->errors[layer]));
        TRY(launch(work, work->trunk.stream, deactivate, groups(fours, THREADS), THREADS,
                   (float4 *)work->errors[layer], (float4 *)work->values[layer], fours));
    }
    TRY(multiply(work, for_matrix, {errors, rows, outputs, CUBLAS_OP_T},
                 {work->values[layer], rows, inputs, CUBLAS_OP_N}, matrix->gradients));
    TRY(launch(work, for_biases.stream, sum_columns, groups(outputs, WARP), WARP * WARP, errors,
               rows, outputs, biases_of(model, layer)->gradients));
    /* The update must also wait until the trunk has read the matrix. */
    TRY(order(work, for_biases, for_matrix));
    TRY(order(work, work->trunk, for_matrix));
    return dettrain_gradients_ready(batch, matrix_index(layer), for_matrix.stream);
}

static int train(void *context, const dettrain_batch *batch)
{
    const mlp *model = (mlp *)context;
    TRY(forward(model, workspace_of(model)->training, batch, 1));
    for (int layer = model->layers - 1; layer >= 0; layer--)
        TRY(backward(model, batch, layer));
    return 0;
}

static int update(void *context, const dettrain_update *job)
{
    const mlp *model = (mlp *)context;
    TRY(launch(workspace_of(model), (cudaStream_t)job->stream, descend,
               groups(job->count / 4, THREADS), THREADS, *job, model->learning_rate));
    return 0;
}

static int validate(void *context, const dettrain_batch *batch)
{
    const mlp *model = (mlp *)context;
    return forward(model, workspace_of(model)->validation, batch, VALIDATION_METRICS);
}

extern "C" __attribute__((visibility("default")))
const engine cuda_engine = {start, train, update, validate, finish};
