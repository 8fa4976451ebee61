/* Tensors that are declared the same on all ranks are divided among them, whole, so that each file
 * of a checkpoint loads by itself. */
#include "client/client.h"

#include "format/checksum.h"
#include "util/alloc.h"
#include "util/say.h"

/* Every rank copies the small ones, and the agents store them once if they prove the same. So
 * running statistics, which agree at first and then drift apart, are right at every save. */
enum { SMALL_BYTES_MAX = 32 << 10 };

/* The second save is the first that is sure to follow some training. */
enum { FIRST_CHECKS = 2, CHECK_PERIOD_SAVES = 128 };

struct candidate {
    size_t index;  /* in the state */
    size_t number; /* among the candidates */
    int64_t bytes;
};

struct candidates {
    struct candidate *all;
    size_t count;
    uint64_t layout;
};

static void find_candidates(const struct source *source, struct checksum *checksum,
                            struct candidates *found)
{
    for (size_t i = 0; i < source->state->tensor_count; i++) {
        const struct dettrain_tensor *tensor = &source->state->tensors[i];
        int64_t bytes = dettrain_tensor_bytes(tensor);
        if (!source_has_trait(source, i, DETTRAIN_TENSOR_REPLICATED) || bytes <= SMALL_BYTES_MAX)
            continue;
        found->all[found->count] = (struct candidate){i, found->count, bytes};
        found->count++;
        checksum_add(checksum, tensor->name, strlen(tensor->name) + 1);
        checksum_add(checksum, tensor->dtype, strlen(tensor->dtype) + 1);
        checksum_add(checksum, tensor->shape, (size_t)tensor->dims * sizeof *tensor->shape);
    }
    found->layout = checksum_take(checksum);
}

static int add_to_checksum(void *checksum, const void *bytes, size_t size)
{
    checksum_add(checksum, bytes, size);
    return 0;
}

static int check_layout(struct dettrain *run, uint64_t layout)
{
    AUTO_FREE uint64_t *all = calloc((size_t)run->info.size, sizeof *all);
    if (!all)
        return dettrain_set_error("out of memory");
    if (dettrain_allgather(run, DETTRAIN_GLOBAL, &layout, sizeof layout, all) < 0)
        return -1;
    for (int rank = 1; rank < run->info.size; rank++)
        if (all[rank] != all[0])
            return dettrain_set_error("the tensors that are declared replicated have other names, "
                                      "types or shapes on rank %d than on rank 0",
                                      rank);
    return 0;
}

/* Sets a bit in `differs` for each candidate that some rank has otherwise than rank 0. */
static int compare(struct dettrain *run, const uint64_t *sums, size_t count, unsigned char *differs)
{
    size_t width = count / 8 + 1;
    AUTO_FREE uint64_t *first = calloc(count + 1, sizeof *first);
    AUTO_FREE unsigned char *all = calloc((size_t)run->info.size, width);
    if (!first || !all)
        return dettrain_set_error("out of memory");
    memcpy(first, sums, count * sizeof *first);
    if (dettrain_broadcast(run, DETTRAIN_GLOBAL, first, count * sizeof *first) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        differs[i / 8] |= (sums[i] != first[i]) << i % 8;
    if (dettrain_allgather(run, DETTRAIN_GLOBAL, differs, width, all) < 0)
        return -1;
    for (size_t i = 0; i < width * (size_t)run->info.size; i++)
        differs[i % width] |= all[i];
    return 0;
}

/* From now on, every rank copies those that differ. */
static int check_claim(struct dettrain *run, const struct source *source,
                       const struct candidates *candidates, struct checksum *checksum)
{
    int *copiers = run->shares.copiers;
    AUTO_FREE uint64_t *sums = calloc(candidates->count + 1, sizeof *sums);
    AUTO_FREE unsigned char *differs = calloc(candidates->count / 8 + 1, 1);
    if (!sums || !differs)
        return dettrain_set_error("out of memory");
    for (size_t i = 0; i < candidates->count; i++) {
        if (copiers[i] != SHARES_EVERY_RANK &&
            source_read(source, candidates->all[i].index, add_to_checksum, checksum) < 0)
            return -1;
        sums[i] = checksum_take(checksum);
    }
    if (compare(run, sums, candidates->count, differs) < 0)
        return -1;
    const char *example = NULL;
    size_t wrong = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        if (!(differs[i / 8] >> i % 8 & 1))
            continue;
        copiers[i] = SHARES_EVERY_RANK;
        if (wrong++ == 0)
            example = source->state->tensors[candidates->all[i].index].name;
    }
    if (wrong && run->info.rank == 0)
        say("at step %lld, %.200s and %zu more tensors that are declared replicated differ between "
            "ranks; from here on, each rank saves its own%s",
            (long long)source->state->step, example, wrong - 1,
            run->shares.saves < FIRST_CHECKS ? "" : ". Recent saves have only one rank's");
    return 0;
}

static int larger_first(const void *left, const void *right)
{
    const struct candidate *a = left;
    const struct candidate *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

/* Gives each, from the largest down, to the rank that has least so far. */
static int divide(struct dettrain *run, struct candidates *candidates)
{
    AUTO_FREE int64_t *loads = calloc((size_t)run->info.size, sizeof *loads);
    if (!loads)
        return dettrain_set_error("out of memory");
    qsort(candidates->all, candidates->count, sizeof *candidates->all, larger_first);
    for (size_t i = 0; i < candidates->count; i++) {
        int *copier = &run->shares.copiers[candidates->all[i].number];
        if (*copier == SHARES_EVERY_RANK)
            continue;
        *copier = 0;
        for (int rank = 1; rank < run->info.size; rank++)
            *copier = loads[rank] < loads[*copier] ? rank : *copier;
        loads[*copier] += candidates->all[i].bytes;
    }
    return 0;
}

int shares_assign(struct dettrain *run, const struct source *source, int *copiers)
{
    size_t count = source->state->tensor_count;
    for (size_t i = 0; i < count; i++)
        copiers[i] = SHARES_EVERY_RANK;
    if (run->info.size == 1)
        return 0;
    AUTO_FREE struct checksum *checksum = checksum_create();
    AUTO_FREE struct candidate *all = calloc(count + 1, sizeof *all);
    if (!checksum || !all)
        return dettrain_set_error("out of memory");
    struct candidates candidates = {.all = all};
    find_candidates(source, checksum, &candidates);
    if (candidates.count == 0)
        return 0;

    struct shares *shares = &run->shares;
    if (!shares->copiers || shares->layout != candidates.layout) {
        free(shares->copiers);
        *shares = (struct shares){candidates.layout, 0, calloc(candidates.count, sizeof(int))};
        if (!shares->copiers)
            return dettrain_set_error("out of memory");
    }
    if ((shares->saves < FIRST_CHECKS || shares->saves % CHECK_PERIOD_SAVES == 0) &&
        (check_layout(run, candidates.layout) < 0 ||
         check_claim(run, source, &candidates, checksum) < 0 || divide(run, &candidates) < 0))
        return -1;
    shares->saves++;
    for (size_t i = 0; i < candidates.count; i++)
        copiers[all[i].index] = shares->copiers[all[i].number];
    return 0;
}
