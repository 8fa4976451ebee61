/* Checks what it restores, saves the same tensors on every rank, and fails. The tensors' addresses
 * mean something only to its copy function, as a device's would. */
#include <dettrain.h>

#include <stdio.h>
#include <string.h>

enum { COUNT = 4, SPACE = 16 << 20 };

static char device[SPACE];

static int copy(void *context, void *to, const void *from, size_t size)
{
    (void)context;
    for (size_t i = 0; i < size; i++)
        ((char *)to)[i] = (char)(((const char *)from - device + i) % 251);
    return 0;
}

int main(void)
{
    const struct dettrain_tensor tensors[COUNT] = {{"d", "U8", 1, {50001}, device},
                                                   {"c", "F64", 1, {3}, device + 1},
                                                   {"b", "F32", 2, {1500, 1000}, device + 2},
                                                   {"a", "I16", 1, {70000}, device + 3}};
    static char wanted[SPACE];
    struct dettrain *run = dettrain_init();
    struct dettrain_state state;
    if (!run || dettrain_restore(run, &state) < 0)
        return puts(dettrain_error());
    size_t same = 0;
    for (size_t i = 0; i < state.tensor_count && i < COUNT; i++) {
        size_t size = (size_t)dettrain_tensor_bytes(&tensors[i]);
        copy(NULL, wanted, tensors[i].data, size);
        same += strcmp(state.tensors[i].name, tensors[i].name) == 0 &&
                memcmp(state.tensors[i].data, wanted, size) == 0;
    }
    printf("restored %zu tensors in order\n", same);
    fflush(stdout);
    state = (struct dettrain_state){state.step + 1, tensors, COUNT, NULL};
    if (dettrain_save(run, &state, DETTRAIN_SAVE_REPLICATED, copy, NULL) < 0 ||
        dettrain_barrier(run, DETTRAIN_GLOBAL) < 0)
        puts(dettrain_error());
    if (dettrain_info(run)->attempt > 1)
        dettrain_give_up(run, DETTRAIN_BAD_INPUT, "enough");
    return 1;
}
