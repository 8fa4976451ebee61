/* Nodes that no launcher has numbered do it themselves. Seat 0 is named after the endpoint and id.
 * Its holder leads, and its nonce names the launch and the other seats, so that nothing left by an
 * earlier launch is ever taken for part of this one. */
#include "compat/peers.h"

#include "cluster/address.h"
#include "cluster/process.h"
#include "compat/seat.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json.h"
#include "util/say.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

static const double LOOK_PERIOD_S = 0.05, IMPATIENCE_S = 10;

enum outcome { SEATED, NOT_YET, REFUSED };

struct search {
    struct peers *peers;
    const struct settings *settings;
    const char *place;
    json_t *self;
    int wanted;        /* the seat, or -1 for any */
    bool whole_step;   /* the tasks of this step are all of the nodes */
    bool job_suffices; /* no node of another Slurm job is needed */
    struct error err;  /* why it is not yet seated */
};

static char *seat_path(const struct search *search, const char *name, int number)
{
    return xformat("%s/.dettrain-meet-%016" PRIx64 ".seat%d", search->place,
                   (uint64_t)XXH3_64bits(name, strlen(name)), number);
}

static bool means_this_host(const char *host)
{
    return !host || strcmp(host, "localhost") == 0 || strcmp(host, "0.0.0.0") == 0 ||
           strcmp(host, "::1") == 0 || strncmp(host, "127.", strlen("127.")) == 0;
}

/* Names are never looked up, so spellings of one host are matched by their first label. */
static char *name_at(const struct settings *settings, const char *host)
{
    char *name = xstrdup(host);
    if (name[strspn(name, "0123456789.")])
        name[strcspn(name, ".")] = '\0';
    for (char *at = name; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    xappend(&name, ":%d with id %s", settings->endpoint_port,
            settings->run_id ? settings->run_id : "none");
    return name;
}

static char *name_launch(const struct search *search)
{
    const struct launch *launch = &search->peers->launch;
    const char *host = search->settings->endpoint_host;
    if (search->whole_step)
        return xformat("step %s", launch->id);
    if (!host && launch->job) {
        AUTO_FREE char *job = xformat("job %s-%d", launch->job, launch->incarnation);
        return name_at(search->settings, job);
    }
    return name_at(search->settings,
                   means_this_host(host) ? json_text_at(search->self, "host") : host);
}

static bool hold(struct peers *peers, struct seat *seat)
{
    if (!seat)
        return false;
    peers->seats = xgrow(peers->seats, peers->seat_count, sizeof(struct seat *));
    peers->seats[peers->seat_count++] = seat;
    return true;
}

/* Node 0 may say "localhost", or nothing, where the others give its name or an address. */
static void take_aliases(const struct search *search)
{
    json_auto_t *hosts = address_list(NULL);
    json_array_append(hosts, json_at(search->self, "host"));
    JSON_EACH(host, hosts) {
        AUTO_FREE char *name = name_at(search->settings, json_string_value(host));
        AUTO_FREE char *path = seat_path(search, name, 0);
        bool alive;
        json_auto_t *holder = seat_holder(path, &alive);
        if (!alive)
            hold(search->peers, seat_take(path, search->self, holder, NULL));
    }
}

static enum outcome try_seat(struct search *search, const char *name, int number,
                             const json_t *abandoned)
{
    AUTO_FREE char *path = seat_path(search, name, number);
    struct error err;
    if (hold(search->peers, seat_take(path, search->self, abandoned, &err))) {
        search->peers->launch.task = number;
        return SEATED;
    }
    if (errno == EEXIST)
        return NOT_YET;
    search->err = err;
    return REFUSED;
}

/* Takes a seat whose holder has died. A living one is a mistake if it has our --node-rank. */
static enum outcome try_taken_seat(struct search *search, const char *name, int number)
{
    AUTO_FREE char *path = seat_path(search, name, number);
    bool alive;
    json_auto_t *holder = seat_holder(path, &alive);
    if (!alive)
        return try_seat(search, name, number, holder);
    if (search->wanted < 0)
        return NOT_YET;
    error_set(&search->err, "node rank %d is already taken by process %d on %s", number,
              json_int_at(holder, "pid"), json_text_at(holder, "host"));
    if (!search->whole_step) {
        error_set(&search->err, "%s; give each node its own --node-rank, and each job its own port",
                  search->err.text);
        return REFUSED;
    }
    /* The batch script's shell has expanded $SLURM_NODEID once for all. */
    say("%s, so %s takes a free one. Under srun, --node-rank can be left out", search->err.text,
        json_text_at(search->self, "host"));
    search->wanted = -1;
    return NOT_YET;
}

/* There are `count` seats besides the first. */
static enum outcome follow(struct search *search, const json_t *first, int count)
{
    const char *nonce = json_text_at(first, "nonce");
    int from = search->wanted < 0 ? 1 : search->wanted;
    int to = search->wanted < 0 ? count : search->wanted;
    enum outcome outcome = NOT_YET;
    error_set(&search->err, "the launch led from %s has all its nodes",
              json_text_at(first, "host"));
    for (int number = from; number <= to && outcome == NOT_YET; number++)
        outcome = try_seat(search, nonce, number, NULL);
    /* Only an elastic run outlives a node. */
    bool may_replace = search->peers->min_tasks || search->wanted >= 0;
    for (int number = from; number <= to && outcome == NOT_YET && may_replace; number++)
        outcome = try_taken_seat(search, nonce, number);
    return outcome;
}

/* The directory of the run of a first node that has died, if another of its nodes lives on. */
static char *find_surviving_run(const struct search *search, const json_t *first)
{
    json_auto_t *paths = json_array();
    for (int number = 1; first && search->peers->min_tasks && number <= search->peers->launch.tasks;
         number++) {
        AUTO_FREE char *path = seat_path(search, json_text_at(first, "nonce"), number);
        json_array_append_new(paths, json_string_nocheck(path));
    }
    json_auto_t *survivor = seat_any_living(paths);
    const json_t *dir = json_at(json_at(first, "dir") ? first : survivor, "dir");
    return survivor && dir ? xstrdup(json_string_value(dir)) : NULL;
}

/* The dead node's seat stays, as the way to that run, and one more seat makes up for it. */
static enum outcome join_survivors(struct search *search, const json_t *first, const char *dir)
{
    struct peers *peers = search->peers;
    /* The survivors are about to take over, or to leave. */
    if (!peers->run_is_live(dir)) {
        error_set(&search->err, "the run in %s has lost its leader, but not all its nodes", dir);
        return NOT_YET;
    }
    search->wanted = -1;
    enum outcome outcome = follow(search, first, peers->launch.tasks);
    if (outcome == SEATED) {
        peers->join_dir = xstrdup(dir);
        peers->launch.task = 0;
        peers->launch.tasks = 1;
    }
    return outcome;
}

static enum outcome look(struct search *search, const char *name)
{
    AUTO_FREE char *path = seat_path(search, name, 0);
    bool alive;
    json_auto_t *first = seat_holder(path, &alive);
    struct launch *launch = &search->peers->launch;
    const char *job = launch->job;
    enum outcome outcome = NOT_YET;
    AUTO_FREE char *surviving_run = alive ? NULL : find_surviving_run(search, first);
    if (surviving_run) {
        outcome = join_survivors(search, first, surviving_run);
    } else if (!alive && search->wanted > 0) {
        AUTO_FREE char *place = realpath(search->place, NULL);
        error_set(&search->err,
                  "node 0 of %s has not arrived. If it did start, then %s is not shared between "
                  "the nodes: give all the same -o DIR, on a file system that they share",
                  name, place ? place : search->place);
    } else if (!alive) {
        outcome = try_seat(search, name, 0, first);
    } else if (search->job_suffices && json_at(first, "job") && !json_text_is(first, "job", job)) {
        error_set(&search->err, "job %s is still gathering its nodes at %s",
                  json_text_at(first, "job"), name);
    } else {
        outcome = search->wanted == 0 ? try_taken_seat(search, name, 0)
                                      : follow(search, first, launch->tasks - 1);
    }
    if (outcome == SEATED)
        snprintf(launch->id, sizeof launch->id, "%s",
                 json_text_at(launch->task == 0 ? search->self : first, "nonce"));
    return outcome;
}

static int find_seat(struct search *search)
{
    AUTO_FREE char *name = name_launch(search);
    double began_s = clock_steady_s();
    bool patient = true;
    enum outcome outcome = file_make_dirs(search->place, &search->err) < 0 ? REFUSED : NOT_YET;
    while (outcome == NOT_YET && (outcome = look(search, name)) == NOT_YET) {
        double waited_s = clock_steady_s() - began_s;
        if (waited_s > search->settings->join_s) {
            say("timed out after %g s: %s", search->settings->join_s, search->err.text);
            return STATUS_FAILED;
        }
        if (patient && waited_s > IMPATIENCE_S)
            say("still waiting: so far, %s", search->err.text);
        patient = waited_s <= IMPATIENCE_S;
        clock_sleep(patient ? LOOK_PERIOD_S : 1);
    }
    if (outcome == SEATED && search->wanted == 0 && !search->whole_step &&
        means_this_host(search->settings->endpoint_host))
        take_aliases(search);
    if (outcome == REFUSED)
        say("%s", search->err.text);
    return outcome == SEATED ? STATUS_DONE : STATUS_USAGE;
}

static int number_nodes(struct peers *peers, const struct settings *settings, int nodes)
{
    struct launch *launch = &peers->launch;
    json_auto_t *self = process_identity();
    AUTO_FREE char *nonce = seat_nonce();
    json_object_update_new(self, json_pack("{ss ss*}", "nonce", nonce, "job", launch->job));
    struct search search = {
        .peers = peers,
        .settings = settings,
        .place = peers->output_dir ? peers->output_dir : RUNDIR_DEFAULT_PARENT,
        .self = self,
        .wanted = settings->node_rank,
        .whole_step = launch->tasks == nodes,
        .job_suffices = launch->job && launch_variable("SLURM_JOB_NUM_NODES") >= nodes,
    };
    error_set(&search.err, "other nodes keep taking the free places");
    if (settings->node_rank >= nodes) {
        say("--node-rank is %d, but there are only %d nodes", settings->node_rank, nodes);
        return STATUS_USAGE;
    }
    peers->min_tasks = settings->min_nodes < settings->max_nodes ? settings->min_nodes : 0;
    launch->tasks = nodes;
    launch->has_pmix = false;
    int status = find_seat(&search);
    peers->speaks = launch->task == 0;
    return status;
}

static void run_alone(struct peers *peers, const struct settings *settings)
{
    struct launch *launch = &peers->launch;
    if (launch->tasks > 1 && peers->speaks)
        say("with %s, each of the %d tasks runs a copy of its own; leave it out to have them "
            "train together",
            settings->standalone ? "--standalone" : "--nnodes 1", launch->tasks);
    launch->task = 0;
    launch->tasks = 1;
    launch->has_pmix = false;
}

int peers_find(struct peers *peers, const struct settings *settings, const struct launch *launch)
{
    peers->launch = *launch;
    peers->task_is_node = true;
    peers->speaks = launch->task == 0;
    int asked = settings->max_nodes;
    int hosts = launch->launcher == LAUNCHER_SRUN ? launch_variable("SLURM_STEP_NUM_NODES") : -1;
    if (settings->standalone || asked == 1) {
        run_alone(peers, settings);
        return STATUS_DONE;
    }
    if (launch->tasks > asked && launch->tasks > hosts && (!asked || asked == hosts) &&
        launch->tasks > 1) {
        peers->task_is_node = false;
        return STATUS_DONE;
    }
    int nodes = asked ? asked : launch->tasks;
    bool elastic = settings->min_nodes < asked;
    bool numbered = settings->node_rank < 0 || (nodes == 1 && settings->node_rank == 0);
    if (nodes == launch->tasks && numbered && !elastic)
        return STATUS_DONE;
    return number_nodes(peers, settings, nodes);
}

void peers_note_start(struct peers *peers, const char *run_dir)
{
    for (size_t i = 0; i < peers->seat_count; i++)
        if (peers->min_tasks)
            seat_note_dir(peers->seats[i], run_dir);
        else
            seat_vacate(peers->seats[i]);
}

void peers_leave(struct peers *peers)
{
    while (peers->seat_count)
        seat_destroy(peers->seats[--peers->seat_count]);
    free(peers->seats);
    free(peers->join_dir);
}
