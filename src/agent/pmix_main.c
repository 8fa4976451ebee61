/* pmix-server SCRATCH
 *
 * The PMIx server of one attempt on one node, so that MPI_Init in its workers gives exactly that
 * group. It serves one attempt only: a worker that is killed while it connects can wedge libpmix.
 *
 *   agent                                              server
 *   job {namespace, node, node_sizes}                  ready {envs: variables for each rank}
 *   fenced + every node's bytes, as items              fence + this node's bytes
 *                                                      abort {rank, status}, failed {reason}
 */
#include "agent/keeper.h"
#include "agent/pmi_server.h"
#include "format/frame.h"
#include "util/alloc.h"
#include "util/json.h"

#include <pmix.h>
#include <pmix_server.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

/* Guards the socket and the fence, which libpmix's thread also uses. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    pmix_modex_cbfunc_t done; /* NULL for PMI-1 */
    void *context;
} fence;

static size_t world_size;

static void tell(json_t *head, const void *body, size_t size)
{
    pthread_mutex_lock(&lock);
    frame_send(KEEPER_EXTRA_FD, &(struct frame){head, (void *)body, size, -1}, NULL);
    pthread_mutex_unlock(&lock);
    json_decref(head);
}

static void require(pmix_status_t status, const char *what)
{
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED)
        return;
    AUTO_FREE char *reason = xformat("%s: %s", what, PMIx_Error_string(status));
    tell(json_pack("{ss ss}", "type", "failed", "reason", reason), NULL, 0);
    _exit(STATUS_FAILED);
}

static void tell_abort(int rank, int status)
{
    tell(json_pack("{ss si si}", "type", "abort", "rank", rank, "status", status), NULL, 0);
}

static void begin_fence(const char *data, size_t size, pmix_modex_cbfunc_t done, void *context)
{
    pthread_mutex_lock(&lock);
    fence.done = done;
    fence.context = context;
    pthread_mutex_unlock(&lock);
    tell(json_pack("{ss}", "type", "fence"), data, size);
}

static void on_pmi_fence(const char *data, size_t size)
{
    begin_fence(data, size, NULL, NULL);
}

static pmix_status_t on_abort(const pmix_proc_t *proc, void *object, int status,
                              const char *message, pmix_proc_t *victims, size_t count,
                              pmix_op_cbfunc_t done, void *context)
{
    (void)object, (void)message, (void)victims, (void)count;
    tell_abort((int)proc->rank, status);
    if (done)
        done(PMIX_SUCCESS, context);
    return PMIX_SUCCESS;
}

static pmix_status_t on_fence(const pmix_proc_t *procs, size_t count, const pmix_info_t *info,
                              size_t info_count, char *data, size_t size, pmix_modex_cbfunc_t done,
                              void *context)
{
    (void)info, (void)info_count;
    if (procs[0].rank != PMIX_RANK_WILDCARD && count != world_size)
        return PMIX_ERR_NOT_SUPPORTED;
    begin_fence(data, size, done, context);
    return PMIX_SUCCESS;
}

static void finish_fence(const struct frame *frame)
{
    char *joined = xmalloc(frame->body_size);
    char *end = joined;
    size_t offset = 0;
    size_t size;
    for (const void *item; (item = frame_next_item(frame->body, frame->body_size, &offset, &size));)
        end = mempcpy(end, item, size);
    pthread_mutex_lock(&lock);
    pmix_modex_cbfunc_t done = fence.done;
    void *context = fence.context;
    pthread_mutex_unlock(&lock);
    if (done) {
        done(PMIX_SUCCESS, joined, (size_t)(end - joined), context, free, joined);
    } else {
        pmi_server_fenced(joined, (size_t)(end - joined));
        free(joined);
    }
}

/* With this upcall present, libpmix itself removes the files that workers register. */
static pmix_status_t on_job_control(const pmix_proc_t *proc, const pmix_proc_t *targets,
                                    size_t count, const pmix_info_t *info, size_t info_count,
                                    pmix_info_cbfunc_t done, void *context)
{
    (void)proc, (void)targets, (void)count, (void)info, (void)info_count, (void)done, (void)context;
    return PMIX_OPERATION_SUCCEEDED;
}

static void start_server(const char *scratch)
{
    static pmix_server_module_t upcalls = {
        .abort = on_abort, .fence_nb = on_fence, .job_control = on_job_control};
    pmix_info_t info[3] = {0};
    PMIX_INFO_LOAD(&info[0], PMIX_SERVER_TMPDIR, scratch, PMIX_STRING);
    PMIX_INFO_LOAD(&info[1], PMIX_SYSTEM_TMPDIR, scratch, PMIX_STRING);
    PMIX_INFO_LOAD(&info[2], PMIX_SERVER_SHARE_TOPOLOGY, &(bool){true}, PMIX_BOOL);
    require(PMIx_server_init(&upcalls, info, COUNT_OF(info)), "PMIx_server_init");
}

struct layout {
    char *nodes, *ranks; /* "a,b" and "0,1;2,3" */
    int first_rank, local_size;
};

/* The server is started before it knows its node, so it keeps its real name and the others get
 * made-up ones. Workers only compare them. */
static struct layout lay_out(const json_t *job)
{
    struct layout layout = {0};
    size_t sizes[2];
    FILE *nodes = open_memstream(&layout.nodes, &sizes[0]);
    FILE *ranks = open_memstream(&layout.ranks, &sizes[1]);
    int node = 0;
    JSON_EACH(run, json_at(job, "node_sizes")) {
        int workers = (int)json_integer_value(json_array_get(run, 0));
        for (json_int_t left = json_integer_value(json_array_get(run, 1)); left > 0; left--) {
            if (node == json_int_at(job, "node")) {
                layout.first_rank = (int)world_size;
                layout.local_size = workers;
                fprintf(nodes, "%s%s", node ? "," : "", getenv("PMIX_HOSTNAME"));
            } else {
                fprintf(nodes, "%sdettrain-node%d", node ? "," : "", node);
            }
            for (int i = 0; i < workers; i++)
                fprintf(ranks, "%s%zu", i ? "," : node ? ";" : "", world_size++);
            node++;
        }
    }
    fclose(nodes);
    fclose(ranks);
    return layout;
}

static void register_job(const char *namespace, const struct layout *layout, const char *scratch)
{
    char *node_map;
    char *rank_map;
    require(PMIx_generate_regex(layout->nodes, &node_map), "PMIx_generate_regex");
    require(PMIx_generate_ppn(layout->ranks, &rank_map), "PMIx_generate_ppn");
    uint32_t size = (uint32_t)world_size;
    pmix_info_t info[8] = {0};
    PMIX_INFO_LOAD(&info[0], PMIX_NODE_MAP, node_map, PMIX_REGEX);
    PMIX_INFO_LOAD(&info[1], PMIX_PROC_MAP, rank_map, PMIX_REGEX);
    PMIX_INFO_LOAD(&info[2], PMIX_JOB_SIZE, &size, PMIX_UINT32);
    PMIX_INFO_LOAD(&info[3], PMIX_UNIV_SIZE, &size, PMIX_UINT32);
    PMIX_INFO_LOAD(&info[4], PMIX_MAX_PROCS, &size, PMIX_UINT32);
    PMIX_INFO_LOAD(&info[5], PMIX_TMPDIR, scratch, PMIX_STRING);
    PMIX_INFO_LOAD(&info[6], PMIX_NSDIR, scratch, PMIX_STRING);
    PMIX_INFO_LOAD(&info[7], PMIX_TDIR_RMCLEAN, &(bool){true}, PMIX_BOOL);
    pmix_nspace_t name;
    PMIX_LOAD_NSPACE(name, namespace);
    require(PMIx_server_register_nspace(name, layout->local_size, info, COUNT_OF(info), NULL, NULL),
            "PMIx_server_register_nspace");
    free(node_map);
    free(rank_map);
}

static json_t *register_worker(const char *namespace, int rank, const char *scratch)
{
    pmix_proc_t proc;
    PMIX_LOAD_PROCID(&proc, namespace, (pmix_rank_t)rank);
    require(PMIx_server_register_client(&proc, geteuid(), getegid(), NULL, NULL, NULL),
            "PMIx_server_register_client");
    char **entries = NULL;
    require(PMIx_server_setup_fork(&proc, &entries), "PMIx_server_setup_fork");
    json_t *env = json_pack("{ss ss}", "OMPI_MCA_btl_vader_backing_directory", scratch,
                            "OMPI_MCA_btl_sm_backing_directory", scratch);
    for (char **entry = entries; *entry; entry++) {
        const char *equals = strchrnul(*entry, '=');
        json_object_setn_new(env, *entry, (size_t)(equals - *entry),
                             json_string(equals + !!*equals));
        free(*entry);
    }
    free(entries);
    return env;
}

static void take_job(const json_t *job, const char *scratch)
{
    const char *namespace = json_text_at(job, "namespace");
    struct layout layout = lay_out(job);
    register_job(namespace, &layout, scratch);
    json_t *envs = json_array();
    for (int i = 0; i < layout.local_size; i++)
        json_array_append_new(envs, register_worker(namespace, layout.first_rank + i, scratch));
    struct pmi_job pmi = {.name = namespace,
                          .node_sizes = json_at(job, "node_sizes"),
                          .size = (int)world_size,
                          .first_rank = layout.first_rank,
                          .local_size = layout.local_size,
                          .fence = on_pmi_fence,
                          .abort = tell_abort};
    require(pmi_server_start(&pmi, envs) < 0 ? PMIX_ERROR : PMIX_SUCCESS, "starting PMI-1");
    tell(json_pack("{ss so}", "type", "ready", "envs", envs), NULL, 0);
    free(layout.nodes);
    free(layout.ranks);
}

int main(int argc, char **argv)
{
    if (argc != 2 || !getenv("PMIX_HOSTNAME"))
        return STATUS_USAGE;
    /* Slurm signals every process of a job, and the workers need us while they save. */
    static const int warnings[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGPIPE};
    for (size_t i = 0; i < COUNT_OF(warnings); i++)
        signal(warnings[i], SIG_IGN);

    start_server(argv[1]);
    for (struct frame frame; frame_receive(KEEPER_EXTRA_FD, &frame, -1, NULL) == 1;) {
        if (json_text_is(frame.head, "type", "job"))
            take_job(frame.head, argv[1]);
        else
            finish_fence(&frame);
        frame_clear(&frame);
    }
    _exit(STATUS_DONE);
}
