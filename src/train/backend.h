/* What differs between CPUs with MPI and GPUs with NCCL. Failures leave a message for
 * dettrain_error(). Every wait for other ranks ends with `timeout_s`. */
#ifndef TRAIN_BACKEND_H
#define TRAIN_BACKEND_H

#include <dettrain/train.h>

/* A stretch of an array of floats. */
struct span {
    size_t first, count;
};

/* The most floats in one collective, whose counts are ints in MPI. */
enum { SPAN_FLOATS_MAX = 1 << 24 };

/* What changes from batch to batch, in memory that both the host and the device can read. */
struct ticket {
    int64_t step;
    int64_t update_number;
    int64_t records[];
};

static inline size_t ticket_bytes(int64_t capacity)
{
    return sizeof(struct ticket) + (size_t)capacity * sizeof(int64_t);
}

/* Steps of one kind differ in nothing but their tickets. */
enum { STEP_KINDS = 4, STEP_UNREPEATABLE = -1 };

struct backend_settings {
    struct dettrain *run;
    struct dettrain_info info;
    double timeout_s;
    bool compress;        /* send gradients as bfloat16 */
    size_t bucket_floats; /* the most that one reduction is given */
    int64_t capacity;     /* records in a ticket */
    /* A loaded module cannot count on seeing libdettrain's symbols. */
    int (*set_error)(const char *format, ...) __attribute__((format(printf, 1, 2)));
    int (*broadcast)(struct dettrain *run, enum dettrain_scope scope, void *data, size_t size);
};

struct backend {
    const struct backend_ops *ops;
    struct backend_settings settings;
    void *stream;                 /* for the model's passes */
    void *update_stream;          /* for reductions and updates, beside them */
    const int64_t *update_number; /* the ticket's, for work on `update_stream` */
};

struct backend_ops {
    /* Collective. Not called in a trial of one rank, where no other collective is called either. */
    int (*connect)(struct backend *backend);
    /* After a failure, it does not wait for other ranks. */
    void (*close)(struct backend *backend, bool failed);

    /* The backend's one block of the device's memory: zeros, aligned to 256 bytes. */
    void *(*allocate)(struct backend *backend, size_t size);
    /* To or from host memory, after all earlier work. Waits. */
    int (*copy)(struct backend *backend, void *to, const void *from, size_t size);
    int (*zero)(struct backend *backend, void *memory, size_t size, void *stream);
    /* On `update_stream`. */
    int (*add)(struct backend *backend, float *to, const float *from, size_t count);

    /* Waits until the device is done with a ticket, to be filled for the next `submit`. */
    struct ticket *(*take_ticket)(struct backend *backend);
    /* Has `issue` queue a batch's work, or replays what it queued for this kind and ticket. */
    int (*submit)(struct backend *backend, int kind, int (*issue)(void *context), void *context);
    /* Makes `update_stream` wait for what is now on `stream`. */
    int (*follow)(struct backend *backend, void *stream);

    /* Sums a bucket over the ranks, on `update_stream`. This rank is to update *mine, for which the
     * sums are at *sums until the next call. */
    int (*reduce)(struct backend *backend, float *array, struct span bucket, struct span *mine,
                  const float **sums);
    /* Gives all ranks the part of a bucket that each has updated. */
    int (*share)(struct backend *backend, float *array, struct span bucket);
    int (*broadcast)(struct backend *backend, float *array, struct span span);
    int (*sum)(struct backend *backend, double *values, size_t count);
};

typedef struct backend *backend_open_fn(const struct backend_settings *settings);

backend_open_fn backend_open_cpu;

/* In a module of its own, so that nothing else needs CUDA's libraries. */
#define BACKEND_CUDA_MODULE "train-cuda.so"
#define BACKEND_CUDA_ENTRY "backend_open_cuda"

#endif
