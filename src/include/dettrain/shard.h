/* Which records a rank works on at each step. Part of libdettrain; see libdettrain-train(3).
 *
 * An epoch is every record once, cut into global batches of which the last may be short. The ranks
 * split each global batch, so its content does not depend on how many they are. The step is the
 * only position, so there is nothing to save. */
#ifndef DETTRAIN_SHARD_H
#define DETTRAIN_SHARD_H

#include <dettrain.h>

#ifdef __cplusplus
extern "C" {
#endif

struct dettrain_shard {
    int64_t records;
    int64_t global_batch_size;
    int rank, size;
    bool shuffle; /* in a new order for each epoch, which only `seed` decides */
    uint32_t seed;
};

/* Each of these returns -1 if the shard is not valid or the step is negative. */

int64_t dettrain_shard_steps_per_epoch(const struct dettrain_shard *shard);

/* The most records that any rank gets at one step. */
int64_t dettrain_shard_capacity(const struct dettrain_shard *shard);

/* How many records all ranks together get at `step`, which counts from 0 across epochs. */
int64_t dettrain_shard_global_count(const struct dettrain_shard *shard, int64_t step);

/* Writes the indices of this rank's records at `step` and returns their number, which may be 0. */
int64_t dettrain_shard_batch(const struct dettrain_shard *shard, int64_t step, int64_t *records);

#ifdef __cplusplus
}
#endif

#endif
