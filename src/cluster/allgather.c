/* The agent's MPI rendezvous, in a process of its own, because MPI may hang or abort.
 * For each round it reads a frame from the agent, and answers with every task's body as items. */
#include "cluster/rendezvous.h"
#include "format/frame.h"
#include "util/alloc.h"

#include <mpi.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

enum { AGENT_FD = 3 };

static int gather_round(int tasks)
{
    struct frame mine;
    if (frame_receive(AGENT_FD, &mine, -1, NULL) != 1)
        return -1;
    int size = (int)mine.body_size;
    int widest;
    MPI_Allreduce(&size, &widest, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);

    /* Padded with spaces, which JSON ignores. */
    size_t stride = FRAME_ITEM_PREFIX_BYTES + (size_t)widest;
    AUTO_FREE char *item = memset(xmalloc(stride), ' ', stride);
    AUTO_FREE char *all = xcalloc((size_t)tasks, stride);
    frame_put_size(item, (size_t)widest);
    memcpy(item + FRAME_ITEM_PREFIX_BYTES, mine.body, mine.body_size);
    MPI_Allgather(item, (int)stride, MPI_BYTE, all, (int)stride, MPI_BYTE, MPI_COMM_WORLD);

    int result =
        frame_send(AGENT_FD, &(struct frame){mine.head, all, stride * (size_t)tasks, -1}, NULL);
    frame_clear(&mine);
    return result;
}

int main(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    MPI_Init(NULL, NULL);
    int tasks;
    MPI_Comm_size(MPI_COMM_WORLD, &tasks);
    /* An MPI that does not understand the launcher makes each task a world of its own. */
    for (int round = 0; round < RENDEZVOUS_ROUNDS && tasks > 1; round++)
        if (gather_round(tasks) < 0)
            return STATUS_FAILED;
    MPI_Finalize();
    return STATUS_DONE;
}
