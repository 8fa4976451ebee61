#include <dettrain/shard.h>

#include <inttypes.h>
#include <sys/param.h>

enum { ORDER_ROUNDS = 4, ORDER_BITS_MIN = 8 };

/* An epoch's order is a Feistel network, not a table: it takes no memory, and no rank computes more
 * of it than its own records. Resumed runs rely on it staying the same in every release. */
struct order {
    uint64_t keys[ORDER_ROUNDS];
    uint64_t records;
    int low_bits, high_bits;
};

/* SplitMix64's finalizer. */
static uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9U;
    value = (value ^ value >> 27) * 0x94d049bb133111ebU;
    return value ^ value >> 31;
}

static struct order order_of(const struct dettrain_shard *shard, int64_t epoch)
{
    uint64_t records = (uint64_t)shard->records;
    int bits = MAX(64 - __builtin_clzll((records - 1) | 1), ORDER_BITS_MIN);
    struct order order = {.records = records, .low_bits = bits / 2, .high_bits = bits - bits / 2};
    uint64_t key = scramble(shard->seed) + (uint64_t)epoch;
    for (int round = 0; round < ORDER_ROUNDS; round++)
        order.keys[round] = key = scramble(key + 0x9e3779b97f4a7c15U);
    return order;
}

static int64_t record_at(const struct order *order, int64_t position)
{
    /* The network permutes a power of two; following it until it is back in range keeps it one to
     * one. */
    uint64_t value = (uint64_t)position;
    do {
        uint64_t high = value >> order->low_bits;
        uint64_t low = value - (high << order->low_bits);
        for (int round = 0; round < ORDER_ROUNDS; round += 2) {
            high ^= scramble(low + order->keys[round]) >> (64 - order->high_bits);
            low ^= scramble(high + order->keys[round + 1]) >> (64 - order->low_bits);
        }
        value = high << order->low_bits | low;
    } while (value >= order->records);
    return (int64_t)value;
}

int64_t dettrain_shard_steps_per_epoch(const struct dettrain_shard *shard)
{
    if (shard->records < 1)
        return dettrain_set_error("a data set needs at least 1 record, not %" PRId64,
                                  shard->records);
    if (shard->global_batch_size < 1)
        return dettrain_set_error("global_batch_size must be at least 1, not %" PRId64,
                                  shard->global_batch_size);
    if (shard->rank < 0 || shard->rank >= shard->size)
        return dettrain_set_error("there is no rank %d among %d", shard->rank, shard->size);
    return (shard->records - 1) / shard->global_batch_size + 1;
}

int64_t dettrain_shard_global_count(const struct dettrain_shard *shard, int64_t step)
{
    int64_t steps = dettrain_shard_steps_per_epoch(shard);
    if (steps < 0)
        return -1;
    if (step < 0)
        return dettrain_set_error("there is no batch at the negative step %" PRId64, step);
    return MIN(shard->global_batch_size, shard->records - step % steps * shard->global_batch_size);
}

int64_t dettrain_shard_capacity(const struct dettrain_shard *shard)
{
    int64_t total = dettrain_shard_global_count(shard, 0);
    return total < 0 ? -1 : (total - 1) / shard->size + 1;
}

int64_t dettrain_shard_batch(const struct dettrain_shard *shard, int64_t step, int64_t *records)
{
    int64_t total = dettrain_shard_global_count(shard, step);
    if (total < 0)
        return -1;
    int64_t steps = dettrain_shard_steps_per_epoch(shard);
    int64_t each = total / shard->size;
    int64_t extra = total % shard->size;
    int64_t first =
        step % steps * shard->global_batch_size + shard->rank * each + MIN(shard->rank, extra);
    int64_t count = each + (shard->rank < extra);

    struct order order = order_of(shard, step / steps);
    for (int64_t i = 0; i < count; i++)
        records[i] = shard->shuffle ? record_at(&order, first + i) : first + i;
    return count;
}
