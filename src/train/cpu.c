/* CPUs and MPI. An all-reduce is a reduce-scatter followed by an allgather; with the update between
 * the two, each rank runs the optimizer on its own part alone, and no more is sent. */
#include "train/backend.h"
#include "train/patience.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

enum { CACHE_LINE_FLOATS = 16, HUGE_PAGE_BYTES = 2 << 20 };

struct cpu {
    struct backend backend;
    void *memory;
    struct ticket *ticket;

    bool started_mpi;
    MPI_Comm world;
    MPI_Op add_halves;
    MPI_Request *requests; /* one for each rank, as are counts and offsets */
    int *counts, *offsets;
    float *sums;
    uint16_t *halves, *half_sums;
};

static struct cpu *cpu_of(struct backend *backend)
{
    return (struct cpu *)backend;
}

/* Huge pages spare the TLB, and the kernel's pinning of pages when it copies between ranks. */
static void *allocate_zeros(size_t size)
{
    size_t rounded = roundup(size + 1, HUGE_PAGE_BYTES);
    void *memory = aligned_alloc(HUGE_PAGE_BYTES, rounded);
    if (!memory) {
        dettrain_set_error("cannot get %zu bytes of memory for the model", size);
        return NULL;
    }
    madvise(memory, rounded, MADV_HUGEPAGE);
    return memset(memory, 0, size);
}

static float from_half(uint16_t half)
{
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* To the nearest bfloat16, ties to even. */
static uint16_t to_half(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    return (uint16_t)((is_nan ? bits | 0x400000U : bits + 0x7fffU + (bits >> 16 & 1)) >> 16);
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature.
static void add_halves(void *from, void *to, int *count, MPI_Datatype *type)
{
    (void)type;
    const uint16_t *terms = from;
    uint16_t *sums = to;
    for (int i = 0, end = *count; i < end; i++)
        sums[i] = to_half(from_half(sums[i]) + from_half(terms[i]));
}

static int check(int code, const char *what)
{
    if (code == MPI_SUCCESS)
        return 0;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    return dettrain_set_error("%s failed: %s", what, text);
}

/* Finishes the first `count` requests, whose start gave `code`. */
static int await(struct cpu *cpu, int code, int count, const char *what)
{
    double since_s = clock_steady_s();
    while (code == MPI_SUCCESS) {
        int done = 0;
        code = MPI_Testall(count, cpu->requests, &done, MPI_STATUSES_IGNORE);
        if (done)
            break;
        if (keep_waiting(&cpu->backend, since_s, what) < 0)
            return -1;
    }
    return check(code, what);
}

static int start_mpi(struct cpu *cpu)
{
    int started = 0, ended = 0, level, rank, size;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (ended)
        return dettrain_set_error("MPI has ended: a process can call dettrain_train() only once");
    /* Left to itself, Open MPI sends a large MPI_Ireduce among a few ranks in pieces of 8 KiB,
     * which takes nine times as long. */
    setenv("OMPI_MCA_coll_libnbc_ireduce_algorithm", "binomial", 0);
    if (!started && check(MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level), "MPI_Init") < 0)
        return -1;
    cpu->started_mpi = !started;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const struct dettrain_info *info = &cpu->backend.settings.info;
    if (rank != info->rank || size != info->size)
        return dettrain_set_error("MPI made this worker rank %d of %d, but it is rank %d of %d: "
                                  "does a wrapper hide the PMIX_ and OMPI_ variables?",
                                  rank, size, info->rank, info->size);
    return await(cpu, MPI_Comm_idup(MPI_COMM_WORLD, &cpu->world, cpu->requests), 1, "starting MPI");
}

/* Parts are whole cache lines; the last ranks' may be empty. */
static size_t part_floats(size_t floats, int ranks)
{
    return roundup(howmany(floats, (size_t)ranks), CACHE_LINE_FLOATS);
}

static int connect_ranks(struct backend *backend)
{
    struct cpu *cpu = cpu_of(backend);
    const struct backend_settings *settings = &backend->settings;
    size_t ranks = (size_t)settings->info.size;
    size_t part = part_floats(settings->bucket_floats, settings->info.size);
    cpu->requests = calloc(ranks, sizeof(MPI_Request));
    cpu->counts = calloc(ranks, sizeof *cpu->counts);
    cpu->offsets = calloc(ranks, sizeof *cpu->offsets);
    cpu->sums = allocate_zeros(part * sizeof *cpu->sums);
    if (settings->compress)
        cpu->halves = allocate_zeros((settings->bucket_floats + part) * sizeof *cpu->halves);
    if (!cpu->requests || !cpu->counts || !cpu->offsets || !cpu->sums ||
        (settings->compress && !cpu->halves))
        return dettrain_set_error("out of memory");
    if (settings->compress)
        cpu->half_sums = cpu->halves + settings->bucket_floats;

    if (start_mpi(cpu) < 0)
        return -1;
    MPI_Comm_set_errhandler(cpu->world, MPI_ERRORS_RETURN);
    return check(MPI_Op_create(add_halves, 1, &cpu->add_halves), "MPI_Op_create");
}

static void close_cpu(struct backend *backend, bool failed)
{
    struct cpu *cpu = cpu_of(backend);
    /* MPI cannot cancel a collective, and may still write to its buffers. */
    if (failed && cpu->requests)
        return;
    if (cpu->requests) {
        MPI_Op_free(&cpu->add_halves);
        MPI_Comm_free(&cpu->world);
    }
    if (cpu->started_mpi)
        MPI_Finalize();
    free(cpu->halves);
    free(cpu->sums);
    free(cpu->offsets);
    free(cpu->counts);
    free(cpu->requests);
    free(cpu->ticket);
    free(cpu->memory);
    free(cpu);
}

static void *allocate(struct backend *backend, size_t size)
{
    return cpu_of(backend)->memory = allocate_zeros(size);
}

static int copy(struct backend *backend, void *to, const void *from, size_t size)
{
    (void)backend;
    memcpy(to, from, size);
    return 0;
}

static int zero(struct backend *backend, void *memory, size_t size, void *stream)
{
    (void)backend, (void)stream;
    memset(memory, 0, size);
    return 0;
}

static int add(struct backend *backend, float *to, const float *from, size_t count)
{
    (void)backend;
    for (size_t i = 0; i < count; i++)
        to[i] += from[i];
    return 0;
}

static struct ticket *take_ticket(struct backend *backend)
{
    return cpu_of(backend)->ticket;
}

static int submit(struct backend *backend, int kind, int (*issue)(void *context), void *context)
{
    (void)backend, (void)kind;
    return issue(context);
}

static int follow(struct backend *backend, void *stream)
{
    (void)backend, (void)stream;
    return 0;
}

static void divide(struct cpu *cpu, size_t floats)
{
    int ranks = cpu->backend.settings.info.size;
    size_t part = part_floats(floats, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        size_t first = MIN(part * (size_t)rank, floats);
        cpu->offsets[rank] = (int)first;
        cpu->counts[rank] = (int)MIN(part, floats - first);
    }
}

/* A reduction to each rank: Open MPI's MPI_Ireduce_scatter takes everything through rank 0. */
static int scatter_sums(struct cpu *cpu, const void *terms, void *sums, MPI_Datatype type,
                        size_t item_bytes, MPI_Op operation)
{
    int ranks = cpu->backend.settings.info.size;
    int code = MPI_SUCCESS;
    for (int root = 0; root < ranks && code == MPI_SUCCESS; root++)
        code =
            MPI_Ireduce((const char *)terms + (size_t)cpu->offsets[root] * item_bytes, sums,
                        cpu->counts[root], type, operation, root, cpu->world, &cpu->requests[root]);
    return await(cpu, code, ranks, "the reduction of gradients");
}

static int reduce(struct backend *backend, float *array, struct span bucket, struct span *mine,
                  const float **sums)
{
    struct cpu *cpu = cpu_of(backend);
    int rank = backend->settings.info.rank;
    const float *terms = array + bucket.first;
    divide(cpu, bucket.count);
    *mine = (struct span){bucket.first + (size_t)cpu->offsets[rank], (size_t)cpu->counts[rank]};
    *sums = cpu->sums;
    if (!backend->settings.compress)
        return scatter_sums(cpu, terms, cpu->sums, MPI_FLOAT, sizeof(float), MPI_SUM);

    for (size_t i = 0; i < bucket.count; i++)
        cpu->halves[i] = to_half(terms[i]);
    if (scatter_sums(cpu, cpu->halves, cpu->half_sums, MPI_UINT16_T, sizeof(uint16_t),
                     cpu->add_halves) < 0)
        return -1;
    for (size_t i = 0; i < mine->count; i++)
        cpu->sums[i] = from_half(cpu->half_sums[i]);
    return 0;
}

static int share(struct backend *backend, float *array, struct span bucket)
{
    struct cpu *cpu = cpu_of(backend);
    divide(cpu, bucket.count);
    int code = MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, array + bucket.first,
                               cpu->counts, cpu->offsets, MPI_FLOAT, cpu->world, cpu->requests);
    return await(cpu, code, 1, "the exchange of updates");
}

static int broadcast(struct backend *backend, float *array, struct span span)
{
    struct cpu *cpu = cpu_of(backend);
    int code =
        MPI_Ibcast(array + span.first, (int)span.count, MPI_FLOAT, 0, cpu->world, cpu->requests);
    return await(cpu, code, 1, "the broadcast of the model");
}

static int sum(struct backend *backend, double *values, size_t count)
{
    struct cpu *cpu = cpu_of(backend);
    int code = MPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_DOUBLE, MPI_SUM, cpu->world,
                              cpu->requests);
    return await(cpu, code, 1, "the reduction of metrics");
}

static const struct backend_ops cpu_ops = {
    .connect = connect_ranks,
    .close = close_cpu,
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

struct backend *backend_open_cpu(const struct backend_settings *settings)
{
    struct cpu *cpu = calloc(1, sizeof *cpu);
    struct ticket *ticket = malloc(ticket_bytes(settings->capacity));
    if (!cpu || !ticket) {
        free(cpu);
        free(ticket);
        dettrain_set_error("out of memory");
        return NULL;
    }
    cpu->ticket = ticket;
    cpu->backend = (struct backend){
        .ops = &cpu_ops, .settings = *settings, .update_number = &ticket->update_number};
    return &cpu->backend;
}
