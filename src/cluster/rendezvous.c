#include "cluster/rendezvous.h"

#include "cluster/address.h"
#include "loop/channel.h"
#include "loop/child.h"
#include "loop/loop.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/json.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

/* How long MPI gets before files are tried too, and before it is given up after that. */
static const double MPI_STALL_S = 3, MPI_FINALIZE_S = 5;
/* A file is only worth writing if the others may wonder where we are. */
static const double POST_AFTER_S = 1;
static const double POLL_FIRST_S = 0.002, POLL_SLOWEST_S = 0.25, REDIAL_S = 1;
/* For a file server to show a new file, and for tasks to read a refusal. */
static const double KEY_PATIENCE_S = 3, REFUSAL_PATIENCE_S = 3;

struct rendezvous {
    struct meeting meeting;
    struct rendezvous_seeker seeker;
    double began_s;
    struct watch *poll, *mpi_limit;
    double poll_s;
    bool posted, ended;

    pid_t mpi_pid; /* 0 if MPI is not running */
    struct channel *mpi;
    int rounds_sent, rounds_heard;

    json_t *leader;
    double leader_found_s;
    bool found_by_mpi;
    struct dialer *dialer;
    int refusal;
};

static void conclude(struct rendezvous *rendezvous, struct link *link, int status, const char *text)
{
    if (rendezvous->ended)
        return;
    rendezvous_end(rendezvous);
    rendezvous->seeker.fn(rendezvous->seeker.context, link, status, text);
}

static void send_round(struct rendezvous *rendezvous, int round, const json_t *record)
{
    if (!rendezvous->mpi || rendezvous->rounds_sent != round)
        return;
    rendezvous->rounds_sent++;
    AUTO_FREE char *text = record ? json_to_text(record, 0) : NULL;
    channel_send(rendezvous->mpi, json_pack("{ss}", "type", "round"), text, text ? strlen(text) : 0,
                 -1);
}

static json_t *next_record(const struct frame *frame, size_t *offset, bool *more)
{
    size_t size;
    const char *item = frame_next_item(frame->body, frame->body_size, offset, &size);
    *more = item != NULL;
    return item ? json_loadb(item, size, 0, NULL) : NULL;
}

static void hear_complaints(struct rendezvous *rendezvous, const struct frame *frame)
{
    bool more = true;
    for (size_t offset = 0; more;) {
        json_auto_t *complaint = next_record(frame, &offset, &more);
        if (complaint) {
            bool speaks = rendezvous->meeting.launch->task == 0;
            conclude(rendezvous, NULL, STATUS_FAILED,
                     speaks ? json_text_at(complaint, "text") : NULL);
            return;
        }
    }
    if (rendezvous->refusal)
        conclude(rendezvous, NULL, rendezvous->refusal, NULL);
}

static void on_mpi(void *context, struct frame *frame)
{
    struct rendezvous *rendezvous = context;
    if (!frame) {
        channel_destroy(rendezvous->mpi);
        rendezvous->mpi = NULL;
    } else if (rendezvous->rounds_heard++ > 0) {
        hear_complaints(rendezvous, frame);
    } else if (!rendezvous->leader) {
        bool more;
        rendezvous->leader = next_record(frame, &(size_t){0}, &more);
        rendezvous->leader_found_s = clock_steady_s();
        rendezvous->found_by_mpi = true;
        if (!rendezvous->ended && !rendezvous->dialer)
            watch_after(rendezvous->poll, 0);
    }
}

static void on_mpi_exit(void *context, int wait_status)
{
    (void)wait_status;
    ((struct rendezvous *)context)->mpi_pid = 0;
}

/* A stalled collective spins, on cores that are the workers'. */
static void abandon_mpi(void *context)
{
    struct rendezvous *rendezvous = context;
    if (rendezvous->mpi_pid)
        kill(rendezvous->mpi_pid, SIGKILL);
}

/* A second MPI_Init by the same task of a launch aborts, and can take the step with it. */
static bool claim_mpi(const struct launch *launch)
{
    const char *dir = getenv("PMIX_SERVER_TMPDIR");
    AUTO_FREE char *path =
        xformat("%s/dettrain-%s.%d", dir ? dir : "/dev/null", launch->id, launch->task);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 || errno != EEXIST;
}

static void start_mpi(struct rendezvous *rendezvous)
{
    int ends[2];
    if (!claim_mpi(rendezvous->meeting.launch) || child_socket_pair(ends, NULL) < 0)
        return;
    json_auto_t *env = child_environment();
    /* A few hundred bytes need no fabric, and loading its drivers takes 200 ms. */
    json_object_update_new(env, json_pack("{ss ss ss}", "OMPI_MCA_pml", "ob1", "OMPI_MCA_btl",
                                          "tcp,self", "HWLOC_PLUGINS_PATH", "/dev/null"));
    if (!getenv("OMPI_MCA_btl_tcp_if_include") && !getenv("OMPI_MCA_btl_tcp_if_exclude"))
        json_object_set_new(env, "OMPI_MCA_btl_tcp_if_exclude", json_string("lo,docker,virbr"));
    json_auto_t *argv = json_pack("[s]", "allgather");
    struct child_spec spec = {argv, env, {-1, -1, -1, ends[1]}, 4, on_mpi_exit, rendezvous};
    pid_t pid = child_spawn(&spec, NULL);
    close(ends[1]);
    rendezvous->mpi_pid = pid < 0 ? 0 : pid;
    rendezvous->mpi = channel_create(ends[0], on_mpi, rendezvous);
}

static void post(struct rendezvous *rendezvous, const char *key, json_t *value)
{
    json_auto_t *record =
        json_pack("{sO? so*}", "host", json_at(rendezvous->seeker.record, "host"), key, value);
    meeting_post(&rendezvous->meeting, record, NULL);
    rendezvous->posted = true;
}

static void on_dialled(void *context, struct link *link, const char *fault)
{
    struct rendezvous *rendezvous = context;
    if (link) {
        conclude(rendezvous, link, STATUS_DONE, NULL);
        return;
    }
    AUTO_FREE char *addresses = json_to_text(json_at(rendezvous->leader, "addresses"), 0);
    AUTO_FREE char *text = xformat("port %d of %s: %s", json_int_at(rendezvous->leader, "port"),
                                   addresses ? addresses : "[]", fault);
    post(rendezvous, "fault", json_from_message(text));
    dialer_destroy(rendezvous->dialer);
    rendezvous->dialer = NULL;
    watch_after(rendezvous->poll, REDIAL_S);
}

static void complain(struct rendezvous *rendezvous, const char *cause)
{
    AUTO_FREE char *text =
        xformat("the run directory %s is not shared with %s (%s). Give -o a directory on a file "
                "system that all nodes share",
                json_text_at(rendezvous->leader, "dir"),
                json_text_at(rendezvous->seeker.record, "host"), cause);
    json_auto_t *complaint = json_pack("{so}", "text", json_from_message(text));
    if (rendezvous->mpi && rendezvous->found_by_mpi)
        send_round(rendezvous, 1, complaint);
    else
        conclude(rendezvous, NULL, STATUS_FAILED, text);
}

static void approach_leader(struct rendezvous *rendezvous)
{
    const json_t *leader = rendezvous->leader;
    if (json_at(leader, "refused")) {
        if (!rendezvous->found_by_mpi)
            post(rendezvous, "refused", json_true());
        rendezvous->posted &= rendezvous->found_by_mpi; /* task 0 removes the receipt */
        conclude(rendezvous, NULL, json_int_at(leader, "refused"), NULL);
        return;
    }
    unsigned char key[LINK_KEY_BYTES];
    struct error err;
    if (rendezvous->seeker.read_key(json_text_at(leader, "dir"), key, &err) < 0) {
        if (clock_steady_s() > rendezvous->leader_found_s + KEY_PATIENCE_S)
            complain(rendezvous, err.text);
        return;
    }
    send_round(rendezvous, 1, NULL);
    json_auto_t *candidates = address_candidates(leader);
    watch_stop(rendezvous->poll);
    rendezvous->dialer =
        dialer_create(candidates, json_int_at(leader, "port"), key, on_dialled, rendezvous);
}

static void time_out(struct rendezvous *rendezvous)
{
    const struct meeting *meeting = &rendezvous->meeting;
    if (rendezvous->seeker.quiet_status) {
        conclude(rendezvous, NULL, rendezvous->seeker.quiet_status, NULL);
        return;
    }
    /* The first task that can be seen speaks for all, so the files stay for the later ones. */
    bool speaks = !rendezvous->leader || meeting->launch->task == 1;
    for (int task = 1; task < meeting->launch->task && speaks; task++) {
        json_auto_t *record = meeting_read(meeting, task);
        speaks = !record;
    }
    AUTO_FREE bool *present = xcalloc((size_t)meeting->launch->tasks, sizeof *present);
    present[0] = rendezvous->leader != NULL;
    AUTO_FREE char *absence = speaks ? meeting_explain_absence(meeting, present) : NULL;
    AUTO_FREE char *text = speaks ? xformat("timed out after %g s (timeouts.rendezvous): %s",
                                            rendezvous->seeker.timeout_s, absence)
                                  : NULL;
    rendezvous->posted = false;
    conclude(rendezvous, NULL, STATUS_FAILED, text);
}

/* A refusal that this task has a receipt for belongs to an earlier start in the same launch. */
static json_t *read_leader(const struct meeting *meeting)
{
    json_auto_t *leader = meeting_read(meeting, 0);
    json_auto_t *own =
        json_at(leader, "refused") ? meeting_read(meeting, meeting->launch->task) : NULL;
    return json_at(own, "refused") ? NULL : json_incref(leader);
}

static void seek(struct rendezvous *rendezvous, double waited_s)
{
    /* However short the timeout, the files must get their turn: only they show who is missing. */
    double turn_s = rendezvous->seeker.quiet_status ? INFINITY : rendezvous->seeker.timeout_s / 3;
    bool mpi_is_due = rendezvous->mpi && waited_s < fmin(MPI_STALL_S, turn_s);
    if (!rendezvous->leader && !mpi_is_due) {
        rendezvous->leader = read_leader(&rendezvous->meeting);
        rendezvous->leader_found_s = clock_steady_s();
    }
    if (!rendezvous->leader && !mpi_is_due && !rendezvous->posted &&
        waited_s > fmin(POST_AFTER_S, turn_s) && !rendezvous->seeker.quiet_status)
        post(rendezvous, "waiting", json_true());
    bool has_hope = rendezvous->seeker.quiet_status && (mpi_is_due || rendezvous->leader);
    if (waited_s > rendezvous->seeker.timeout_s + (has_hope ? MPI_STALL_S + KEY_PATIENCE_S : 0))
        time_out(rendezvous);
    else if (rendezvous->leader)
        approach_leader(rendezvous);
}

static void collect_receipts(struct rendezvous *rendezvous, double waited_s)
{
    const struct meeting *meeting = &rendezvous->meeting;
    bool complete = true;
    for (int task = 1; task < meeting->launch->tasks && complete; task++) {
        json_auto_t *record = meeting_read(meeting, task);
        complete = json_true_at(record, "refused");
    }
    if (!complete && waited_s < REFUSAL_PATIENCE_S)
        return;
    /* The refusal goes before its receipts. */
    for (int task = 0; task < meeting->launch->tasks; task++)
        meeting_withdraw(meeting, task);
    conclude(rendezvous, NULL, rendezvous->refusal, NULL);
}

static void on_poll(void *context)
{
    struct rendezvous *rendezvous = context;
    rendezvous->poll_s = fmin(rendezvous->poll_s * 1.3, POLL_SLOWEST_S);
    watch_after(rendezvous->poll, rendezvous->poll_s);
    double waited_s = clock_steady_s() - rendezvous->began_s;
    if (rendezvous->refusal)
        collect_receipts(rendezvous, waited_s);
    else
        seek(rendezvous, waited_s);
}

struct rendezvous *rendezvous_create(const struct meeting *meeting)
{
    struct rendezvous *rendezvous = xmalloc(sizeof *rendezvous);
    *rendezvous = (struct rendezvous){.meeting = *meeting,
                                      .began_s = clock_steady_s(),
                                      .poll = watch_timer(on_poll, rendezvous),
                                      .poll_s = POLL_FIRST_S,
                                      .mpi_limit = watch_timer(abandon_mpi, rendezvous)};
    if (meeting->launch->has_pmix && meeting->launch->tasks > 1)
        start_mpi(rendezvous);
    return rendezvous;
}

int rendezvous_lead(struct rendezvous *rendezvous, const json_t *record, rendezvous_fn *fn,
                    void *context, struct error *err)
{
    rendezvous->seeker = (struct rendezvous_seeker){.fn = fn, .context = context};
    rendezvous->leader = json_deep_copy(record);
    send_round(rendezvous, 0, record);
    send_round(rendezvous, 1, NULL);
    rendezvous->posted = rendezvous->meeting.launch->tasks > 1;
    return rendezvous->posted ? meeting_post(&rendezvous->meeting, record, err) : 0;
}

void rendezvous_refuse(struct rendezvous *rendezvous, int status, rendezvous_fn *fn, void *context)
{
    json_auto_t *record = json_pack("{si}", "refused", status);
    rendezvous->refusal = status;
    rendezvous->began_s = clock_steady_s();
    if (rendezvous_lead(rendezvous, record, fn, context, NULL) < 0 && !rendezvous->mpi)
        rendezvous->began_s -= REFUSAL_PATIENCE_S;
    watch_after(rendezvous->poll, 0);
}

void rendezvous_seek(struct rendezvous *rendezvous, const struct rendezvous_seeker *seeker)
{
    rendezvous->seeker = *seeker;
    json_auto_t *contact = json_pack("{sO? sO?}", "host", json_at(seeker->record, "host"),
                                     "addresses", json_at(seeker->record, "addresses"));
    send_round(rendezvous, 0, contact);
    watch_after(rendezvous->poll, 0);
}

const char *rendezvous_method(const struct rendezvous *rendezvous)
{
    return rendezvous->found_by_mpi ? "MPI" : "files";
}

void rendezvous_end(struct rendezvous *rendezvous)
{
    if (rendezvous->ended)
        return;
    rendezvous->ended = true;
    watch_stop(rendezvous->poll);
    dialer_destroy(rendezvous->dialer);
    rendezvous->dialer = NULL;
    if (rendezvous->posted)
        meeting_withdraw(&rendezvous->meeting, rendezvous->meeting.launch->task);
    for (int round = 0; round < RENDEZVOUS_ROUNDS; round++)
        send_round(rendezvous, round, NULL);
    watch_after(rendezvous->mpi_limit, MPI_FINALIZE_S);
}

void rendezvous_destroy(struct rendezvous *rendezvous)
{
    if (!rendezvous)
        return;
    rendezvous_end(rendezvous);
    double deadline_s = clock_steady_s() + (rendezvous->rounds_heard ? MPI_FINALIZE_S : 0);
    while (rendezvous->mpi_pid && waitpid(rendezvous->mpi_pid, NULL, WNOHANG) == 0) {
        if (clock_steady_s() > deadline_s) {
            abandon_mpi(rendezvous);
            break;
        }
        if (rendezvous->mpi)
            channel_drain(rendezvous->mpi);
        clock_sleep(0.002);
    }
    child_forget(rendezvous->mpi_pid);
    channel_destroy(rendezvous->mpi);
    watch_destroy(rendezvous->poll);
    watch_destroy(rendezvous->mpi_limit);
    json_decref(rendezvous->leader);
    free(rendezvous);
}
