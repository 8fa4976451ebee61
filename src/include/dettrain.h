/* libdettrain: what a worker links to talk to its agent. See libdettrain(3).
 *
 * Functions that can fail return -1 or NULL and leave a message for dettrain_error(). Use a context
 * from one thread at a time. Pointers that the library returns stay valid until dettrain_close(),
 * unless stated otherwise. A function marked "collective" must be called by every rank of its
 * scope, in the same order. */
#ifndef DETTRAIN_H
#define DETTRAIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dettrain;

/* Connects to the agent. A program that dettrain did not start becomes the only worker of a trial
 * with no hyperparameters, whose reports and saves are not kept. */
struct dettrain *dettrain_init(void);

/* Accepts NULL. Waits for a save that is still leaving the GPU. */
void dettrain_close(struct dettrain *run);

/* The message of this thread's last failure. */
const char *dettrain_error(void);

/* Sets that message and returns -1, for callbacks and libraries on top of this one. */
int dettrain_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Context */

struct dettrain_info {
    int rank, size;
    int local_rank, local_size; /* among the trial's workers on this node */
    int cross_rank, cross_size; /* among the workers, one per node, that have this local rank */
    int device;                 /* the CUDA device of this worker's slot, or -1 */
    int trial_id;
    int attempt;   /* 1 for the trial's first start */
    uint32_t seed; /* the trial's: the same on every rank and in every attempt */
    bool test;     /* under `dettrain --test`: do one short round of everything */
    const char *trial_dir;
    bool managed; /* dettrain started this worker, and keeps its reports and saves */
};

const struct dettrain_info *dettrain_info(const struct dettrain *run);

/* Settings: read-only trees of maps, lists and scalars */

struct dettrain_value;

const struct dettrain_value *dettrain_hparams(const struct dettrain *run);
const struct dettrain_value *dettrain_data(const struct dettrain *run);
/* The whole config with its defaults, as `dettrain check --json` shows it. */
const struct dettrain_value *dettrain_config(const struct dettrain *run);

/* A path is keys and list indices between dots, such as "train.features" or "hidden.0"; "" is
 * `root` itself. NULL if there is no such value or it is null. `root` may be NULL. */
const struct dettrain_value *dettrain_get(const struct dettrain_value *root, const char *path);

/* Each returns 1 and sets *out, or 0 if the value is absent, leaving the caller's default in *out,
 * or -1 if it has another type. An integer is also a double; 1e3 is also an integer. */
int dettrain_get_int(const struct dettrain_value *root, const char *path, int64_t *out);
int dettrain_get_double(const struct dettrain_value *root, const char *path, double *out);
int dettrain_get_bool(const struct dettrain_value *root, const char *path, bool *out);
int dettrain_get_string(const struct dettrain_value *root, const char *path, const char **out);
int dettrain_get_length(const struct dettrain_value *root, const char *path, size_t *out);

/* The value as JSON, which the caller frees. `value` may be NULL. */
char *dettrain_to_json(const struct dettrain_value *value);

/* Small messages. All are collective, travel through the agents, and fail once
 * `timeouts.collective` has passed. Every rank passes the same `size`. The root is the scope's
 * first rank. Tensors belong in NCCL or MPI. */

enum dettrain_scope { DETTRAIN_GLOBAL, DETTRAIN_LOCAL };

/* The most that all ranks together may put into one call. */
#define DETTRAIN_MESSAGE_MAX (16 << 20)

int dettrain_barrier(struct dettrain *run, enum dettrain_scope scope);
int dettrain_broadcast(struct dettrain *run, enum dettrain_scope scope, void *data, size_t size);
/* `all` takes `size` bytes for each rank of the scope, in rank order. Only the root's is used in a
 * gather. */
int dettrain_gather(struct dettrain *run, enum dettrain_scope scope, const void *mine, size_t size,
                    void *all);
int dettrain_allgather(struct dettrain *run, enum dettrain_scope scope, const void *mine,
                       size_t size, void *all);

/* Reports. Rank 0's are recorded; on other ranks these do nothing. They wait for no disk, and
 * make no system call unless they feed the searcher. */

struct dettrain_metric {
    const char *name;
    double value;
};

/* The group "validation" feeds the searcher; "training" is the other usual one. Report a step
 * before saving it, so that a restart from that save keeps the report. */
int dettrain_report(struct dettrain *run, const char *group, int64_t step,
                    const struct dettrain_metric *metrics, size_t count);

/* Tells the progress line and `dettrain status` at which step the trial will end. */
int dettrain_set_total_steps(struct dettrain *run, int64_t steps);

/* Checkpoints */

#define DETTRAIN_DIMS_MAX 8

struct dettrain_tensor {
    const char *name;
    const char *dtype; /* as in safetensors: "F32", "BF16", "I64", "U8"... */
    int dims;
    int64_t shape[DETTRAIN_DIMS_MAX];
    const void *data; /* contiguous, row-major */
};

/* The size of a tensor's data in bytes, or -1 if its dtype or shape is not valid. */
int64_t dettrain_tensor_bytes(const struct dettrain_tensor *tensor);

/* Copies bytes that memcpy cannot, such as a GPU's. Returns 0, or -1 after dettrain_set_error(). */
typedef int dettrain_copy_fn(void *context, void *to, const void *from, size_t size);

struct dettrain_state {
    int64_t step;
    const struct dettrain_tensor *tensors;
    size_t tensor_count;
    const char *note; /* UTF-8 text that is kept with the tensors, or NULL */
};

enum {
    /* Write this save to storage whatever comes after it. Without it, a save is passed over when a
     * newer one is ready before storage is. A trial's last save is always written. */
    DETTRAIN_SAVE_KEEP = 1,
    /* All ranks pass the same state, so each need copy only a share of it. Tensors that turn out
     * to differ are saved by each rank. */
    DETTRAIN_SAVE_REPLICATED = 2,
};

/* Collective. Copies this rank's state, with `copy` if that is not NULL, into memory that the agent
 * owns, and returns; the agents then make it durable. A rank with no tensors and no note takes part
 * without storing anything. Short of memory, it writes to storage itself, and says so. */
int dettrain_save(struct dettrain *run, const struct dettrain_state *state, int flags,
                  dettrain_copy_fn *copy, void *copy_context);

enum dettrain_trait {
    DETTRAIN_TENSOR_REPLICATED = 1, /* DETTRAIN_SAVE_REPLICATED, for this tensor alone */
    DETTRAIN_TENSOR_ON_GPU = 2,     /* `data` is on the options' device */
    DETTRAIN_TENSOR_INDIRECT = 4,   /* `data` is any pointer but NULL; `locate` gives the bytes */
};

/* Zeros are the defaults. */
struct dettrain_save_options {
    int flags;
    const unsigned char *traits; /* for each tensor, or NULL */
    void *context;               /* of the functions below */
    dettrain_copy_fn *copy;      /* for tensors that are not on the GPU; may get them in pieces */

    /* Gives a tensor's contiguous bytes, valid until its next call, or NULL after
     * dettrain_set_error(). It may clear *on_gpu. */
    const void *(*locate)(void *context, size_t index, bool *on_gpu);

    /* Tensors on the GPU are copied in the order of `stream`, a cudaStream_t, after the call has
     * returned: later work on that stream may change them. */
    int device;
    void *stream;
    /* Lends up to *size bytes of the device, and sets *size; or NULL. What fits is copied there,
     * and leaves on `side_stream` while training goes on. Only later work on `side_stream`, or the
     * next save, may use that memory again. */
    void *(*borrow)(void *context, size_t *size);
    void *side_stream;
};

/* dettrain_save(), for tensors that differ in kind. */
int dettrain_save_with(struct dettrain *run, const struct dettrain_state *state,
                       const struct dettrain_save_options *options);

/* Both collective: a save made of the files that any ranks write under the returned directory,
 * which is the same for all. Close them before the commit. "manifest.json" is taken. A save that
 * some rank does not commit is removed. `flags` may have DETTRAIN_SAVE_KEEP. */
const char *dettrain_directory_begin(struct dettrain *run, int64_t step);
int dettrain_directory_commit(struct dettrain *run, int flags);

/* The save that this attempt starts from. */
struct dettrain_origin {
    int64_t step;
    int ranks;             /* how many made it */
    bool foreign;          /* it is another trial's: take its weights, and start at step 0 */
    const char *directory; /* its files, if dettrain_directory_commit() made it; else NULL */
};

/* Call these before the first save. Each returns 1, or 0 if the trial starts from nothing. */

int dettrain_origin(struct dettrain *run, struct dettrain_origin *origin);

/* Fills *state with what this rank saved last. All ranks get the same step. A rank that stored
 * nothing gets no tensors; nor does one that did not exist, unless the save had
 * DETTRAIN_SAVE_REPLICATED. The tensors are in the order of the save, and valid until the next
 * save has returned. */
int dettrain_restore(struct dettrain *run, struct dettrain_state *state);

/* The same for any rank of the origin, to divide state anew when their number has changed. */
int dettrain_restore_rank(struct dettrain *run, int rank, struct dettrain_state *state);

/* Returns false if the job has the memory for each of the node's ranks to copy `bytes`. Otherwise
 * the data of the tensors restored so far becomes the caller's to read and write until the process
 * ends, and takes memory only where it is written. */
bool dettrain_adopt_restored(struct dettrain *run, size_t bytes);

/* Ending early */

/* Collective, but costs no message or system call until a stop is asked for. Returns 1 from the
 * same call onward on every rank: save, then exit with status 0. Otherwise 0, or -1. From
 * the first call on, SIGTERM and SIGUSR1 ask for a stop, unless they have a handler. */
int dettrain_should_stop(struct dettrain *run);

/* For a worker's helper process, such as a data loader: SIGTERM and SIGUSR1, which Slurm sends to
 * every process, end it only if they come from `worker`, and then with status 0. */
void dettrain_shield_helper(int worker_pid);

enum dettrain_verdict {
    DETTRAIN_FAILED,          /* another attempt may succeed */
    DETTRAIN_BAD_INPUT,       /* it would fail the same way: do not restart */
    DETTRAIN_INVALID_HPARAMS, /* these hyperparameters cannot be trained */
};

/* Ends the attempt on all ranks; the caller should then exit. dettrain shows `reason` once, however
 * many ranks give it. */
void dettrain_give_up(struct dettrain *run, enum dettrain_verdict verdict, const char *reason);

#ifdef __cplusplus
}
#endif

#endif
