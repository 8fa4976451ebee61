/* Prints its context, and what each small collective gave it, as a line of JSON. */
#include <dettrain.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { RANKS_MAX = 64 };

static void require(int result)
{
    if (result < 0) {
        fprintf(stderr, "context: %s\n", dettrain_error());
        exit(1);
    }
}

static void print_list(const char *scope, const char *name, const int *values, int count)
{
    printf(", \"%s_%s\": [", scope, name);
    for (int i = 0; i < count; i++)
        printf("%s%d", i ? ", " : "", values[i]);
    printf("]");
}

static void use_collectives(struct dettrain *run, enum dettrain_scope scope, int place, int size)
{
    const char *name = scope == DETTRAIN_LOCAL ? "local" : "global";
    int rank = dettrain_info(run)->rank;
    int all[RANKS_MAX];
    int shared = rank;
    require(dettrain_barrier(run, scope));
    require(dettrain_broadcast(run, scope, &shared, sizeof shared));
    print_list(name, "broadcast", &shared, 1);
    require(dettrain_gather(run, scope, &rank, sizeof rank, place == 0 ? all : NULL));
    print_list(name, "gather", all, place == 0 ? size : 0);
    require(dettrain_allgather(run, scope, &rank, sizeof rank, all));
    print_list(name, "allgather", all, size);
}

int main(void)
{
    struct dettrain *run = dettrain_init();
    require(run ? 0 : -1);
    const struct dettrain_info *info = dettrain_info(run);
    int64_t absent_rank = -1;
    int64_t width = 0;
    const char *path = "";
    require(dettrain_get_int(dettrain_hparams(run), "absent_rank", &absent_rank));
    require(dettrain_get_int(dettrain_hparams(run), "net.widths.1", &width));
    require(dettrain_get_string(dettrain_data(run), "train.path", &path));
    if (info->rank == absent_rank)
        return pause();
    printf("{\"rank\": [%d, %d], \"local\": [%d, %d], \"cross\": [%d, %d], \"seed\": %u, "
           "\"width\": %ld, \"path\": \"%s\"",
           info->rank, info->size, info->local_rank, info->local_size, info->cross_rank,
           info->cross_size, info->seed, width, path);
    use_collectives(run, DETTRAIN_GLOBAL, info->rank, info->size);
    use_collectives(run, DETTRAIN_LOCAL, info->local_rank, info->local_size);
    printf("}\n");
    dettrain_close(run);
    return 0;
}
