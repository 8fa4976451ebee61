/* How the tasks of a launch find task 0, which leads.
 *
 * Under PMIx they exchange records by MPI_Allgather, then say in a second round whether they can
 * see the run directory. Without PMIx, or when MPI stalls, the same records meet as files. */
#ifndef CLUSTER_RENDEZVOUS_H
#define CLUSTER_RENDEZVOUS_H

#include "cluster/link.h"
#include "cluster/meeting.h"

enum { RENDEZVOUS_ROUNDS = 2 };

struct rendezvous;

/* Starts MPI at once, since that takes a while. Borrows what `meeting` points to. */
struct rendezvous *rendezvous_create(const struct meeting *meeting);

/* Gets `link` to the leader, or NULL and the status to exit with. `text`, if not NULL, is for the
 * user; of all the tasks, it goes to as few as can be. */
typedef void rendezvous_fn(void *context, struct link *link, int status, const char *text);

/* Task 0 offers its record, with {addresses, port, dir}. `fn` is called only on failure. */
int rendezvous_lead(struct rendezvous *rendezvous, const json_t *record, rendezvous_fn *fn,
                    void *context, struct error *err);

/* Task 0 cannot lead. Tells the others to exit with `status`, then calls `fn` with it. */
void rendezvous_refuse(struct rendezvous *rendezvous, int status, rendezvous_fn *fn, void *context);

struct rendezvous_seeker {
    const json_t *record;
    double timeout_s;
    int quiet_status; /* if not 0, a timeout is silent and has this status */
    int (*read_key)(const char *dir, unsigned char key[LINK_KEY_BYTES], struct error *err);
    rendezvous_fn *fn;
    void *context;
};

/* For the other tasks. */
void rendezvous_seek(struct rendezvous *rendezvous, const struct rendezvous_seeker *seeker);

/* "MPI" or "files": how this task found the leader. */
const char *rendezvous_method(const struct rendezvous *rendezvous);

/* Stops looking, calls nothing more, and removes this task's file. */
void rendezvous_end(struct rendezvous *rendezvous);

/* Call it outside the loop: it gives MPI a moment to finalize, as mpirun requires. */
void rendezvous_destroy(struct rendezvous *rendezvous);

#endif
