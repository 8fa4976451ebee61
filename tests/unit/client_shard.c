#include "suite.h"

#include "util/alloc.h"

#include <dettrain/shard.h>
#include <string.h>

enum { RECORDS_MAX = 1100 };

/* What all ranks get in one epoch, in order. */
static void draw_epoch(struct dettrain_shard shard, int64_t epoch, int64_t order[RECORDS_MAX])
{
    int64_t steps = dettrain_shard_steps_per_epoch(&shard);
    int64_t capacity = dettrain_shard_capacity(&shard);
    int64_t drawn = 0;
    for (int64_t step = epoch * steps; step < (epoch + 1) * steps; step++) {
        int64_t total = dettrain_shard_global_count(&shard, step), before = drawn;
        for (shard.rank = 0; shard.rank < shard.size; shard.rank++) {
            int64_t count = dettrain_shard_batch(&shard, step, order + drawn);
            if (count > capacity || count < total / shard.size || count > total / shard.size + 1)
                ck_abort_msg("rank %d got %d records", shard.rank, (int)count);
            drawn += count;
        }
        shard.rank = 0;
        if (drawn - before != total)
            ck_abort_msg("the ranks got %d of %d records", (int)(drawn - before), (int)total);
    }
    ck_assert_int_eq(drawn, shard.records);
}

static const int64_t record_counts[] = {1, 2, 3, 7, 64, 255, 256, 257, 1025};

START_TEST(each_record_comes_once_whatever_the_rank_count)
{
    static const int64_t batch_sizes[] = {1, 2, 5, 64, 5000};
    for (size_t i = 0; i < COUNT_OF(batch_sizes); i++) {
        struct dettrain_shard shard = {record_counts[_i], batch_sizes[i], 0, 1, true, 9};
        int64_t alone[RECORDS_MAX] = {0}, together[RECORDS_MAX] = {0};
        bool seen[RECORDS_MAX] = {0};
        draw_epoch(shard, 2, alone);
        for (int64_t at = 0; at < shard.records; at++) {
            ck_assert(alone[at] >= 0 && alone[at] < shard.records && !seen[alone[at]]);
            seen[alone[at]] = true;
        }
        for (shard.size = 2; shard.size <= 7; shard.size++) {
            draw_epoch(shard, 2, together);
            ck_assert_int_eq(memcmp(alone, together, sizeof alone), 0);
        }
    }
}
END_TEST

START_TEST(without_shuffling_the_order_is_the_files)
{
    int64_t order[RECORDS_MAX] = {0};
    draw_epoch((struct dettrain_shard){10, 4, 0, 3, false, 9}, 1, order);
    for (int i = 0; i < 10; i++)
        ck_assert_int_eq(order[i], i);
}
END_TEST

/* Pearson's test of which two records come first. With 131 degrees of freedom, chance exceeds 200
 * once in ten thousand times. */
START_TEST(seeds_and_epochs_give_evenly_spread_orders)
{
    enum { RECORDS = 12, EACH = 100, DRAWS = RECORDS * (RECORDS - 1) * EACH };
    int counts[RECORDS][RECORDS] = {0};
    for (int draw = 0; draw < DRAWS; draw++) {
        struct dettrain_shard shard = {RECORDS, 2, 0, 1, true, _i ? 0 : (uint32_t)draw};
        int64_t pair[2];
        dettrain_shard_batch(&shard, _i ? draw * RECORDS / 2 : 0, pair);
        counts[pair[0]][pair[1]]++;
    }
    double deviation = 0;
    for (int a = 0; a < RECORDS; a++)
        for (int b = 0; b < RECORDS; b++)
            deviation += a == b ? 0 : (counts[a][b] - EACH) * (counts[a][b] - EACH) / (double)EACH;
    ck_assert_double_lt(deviation, 200);
}
END_TEST

/* A run that resumes under another release must get the same batches. */
START_TEST(the_order_never_changes)
{
    int64_t batch[3];
    struct dettrain_shard shard = {60000, 3, 0, 1, true, 42};
    ck_assert_int_eq(dettrain_shard_batch(&shard, 20001, batch), 3);
    AUTO_FREE char *text = xformat("%d %d %d", (int)batch[0], (int)batch[1], (int)batch[2]);
    ck_assert_str_eq(text, "57003 9380 55749");
}
END_TEST

START_TEST(the_largest_sizes_work)
{
    int64_t batch[2];
    struct dettrain_shard shard = {INT64_MAX, 4, 1, 2, true, 1};
    ck_assert_int_eq(dettrain_shard_batch(&shard, INT64_MAX / 4, batch), 1);
    ck_assert_int_ge(batch[0], 0);
}
END_TEST

START_TEST(impossible_shards_are_refused)
{
    static const struct {
        struct dettrain_shard shard;
        int64_t step;
        const char *message;
    } cases[] = {
        {{0, 1, 0, 1, true, 0}, 0, "at least 1 record"},
        {{1, 0, 0, 1, true, 0}, 0, "global_batch_size must be at least 1"},
        {{1, 1, 2, 2, true, 0}, 0, "no rank 2 among 2"},
        {{1, 1, 0, 0, true, 0}, 0, "no rank 0 among 0"},
        {{1, 1, 0, 1, true, 0}, -1, "negative step"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t record;
        ck_assert_int_eq(dettrain_shard_batch(&cases[i].shard, cases[i].step, &record), -1);
        ck_assert_msg(strstr(dettrain_error(), cases[i].message), "%s", dettrain_error());
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_record_comes_once_whatever_the_rank_count, 0,
                        COUNT_OF(record_counts));
    tcase_add_test(tests, without_shuffling_the_order_is_the_files);
    tcase_add_loop_test(tests, seeds_and_epochs_give_evenly_spread_orders, 0, 2);
    tcase_add_test(tests, the_order_never_changes);
    tcase_add_test(tests, the_largest_sizes_work);
    tcase_add_test(tests, impossible_shards_are_refused);
}
