/* PMI-1, by which MPICH and its descendants find their world, as Open MPI does by PMIx. It runs on
 * a thread of pmix-server. */
#ifndef AGENT_PMI_SERVER_H
#define AGENT_PMI_SERVER_H

#include <jansson.h>
#include <stddef.h>

struct pmi_job {
    const char *name;
    const json_t *node_sizes; /* runs of [workers, nodes] */
    int size, first_rank, local_size;
    /* Sends this node's bytes to all nodes. pmi_server_fenced must get everyone's, joined. */
    void (*fence)(const char *bytes, size_t size);
    void (*abort)(int rank, int status);
};

/* Adds to each local rank's variables in `envs` what leads it here. Copies what it needs. */
int pmi_server_start(const struct pmi_job *job, json_t *envs);

void pmi_server_fenced(const char *bytes, size_t size);

#endif
