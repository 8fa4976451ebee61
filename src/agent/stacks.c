/* Dumping a group's stacks into its workers' stderr (see stacks_main.c), and summing each up so
 * that the controller can compare them. */
#include "agent/errand.h"
#include "agent/group.h"
#include "loop/child.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

static const double DUMP_LIMIT_S = 20;

/* Python prints the main thread last, innermost frame first. */
static const char *python_frames(const char *text)
{
    static const char heading[] = "(most recent call first):\n";
    const char *frames = NULL;
    for (const char *at = text; (at = strstr(at, heading)); at++)
        frames = at + strlen(heading);
    return frames;
}

static bool is_in_collective(const char *frames)
{
    static const char *const marks[] = {"torch/distributed",
                                        "c10d",
                                        "gloo",
                                        "nccl",
                                        "MPI_",
                                        "barrier",
                                        "dettrain_allgather",
                                        "dettrain_broadcast",
                                        "dettrain_gather"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(frames, marks[i]))
            return true;
    return false;
}

/* Frames that belong to the program rather than to a library, where a waiting rank may be anywhere.
 */
static bool is_own_frame(const char *line, size_t length)
{
    return !memmem(line, length, "-packages/", strlen("-packages/")) &&
           !memmem(line, length, "/lib/python", strlen("/lib/python")) &&
           !memmem(line, length, "_dettrain_warm", strlen("_dettrain_warm")) &&
           !memmem(line, length, "<frozen", strlen("<frozen")) &&
           !memmem(line, length, " in lib", strlen(" in lib")) &&
           !memmem(line, length, "? in ", strlen("? in "));
}

static json_t *sum_up(const struct worker *worker)
{
    const char *native = worker->native_stack ? worker->native_stack : "";
    const char *python = python_frames(worker->dump_tail->text);
    AUTO_FREE char *signature = xstrdup("");
    AUTO_FREE char *where = NULL;
    for (const char *line = python ? python : native, *end; *line; line = end + !!*end) {
        end = strchrnul(line, '\n');
        const char *frame = line + strspn(line, " #0123456789");
        if (frame == line || frame >= end || !is_own_frame(line, (size_t)(end - line)))
            continue;
        xappend(&signature, "%.*s\n", (int)(end - frame), frame);
        if (!where)
            where = xformat("%.*s", (int)(end - frame), frame);
    }
    return json_pack("{si so so sb sb}", "rank", worker->rank, "signature",
                     json_from_message(signature), "where",
                     json_from_message(where ? where : "an unknown place"), "stopped",
                     strstr(native, "), stopped:") != NULL, "in_collective",
                     is_in_collective(native) || (python && is_in_collective(python)));
}

static void report_when_complete(struct group *group)
{
    for (int i = 0; i < group->worker_count; i++)
        if (group->workers[i].dump)
            return;
    json_t *stacks = json_array();
    for (struct worker *worker = group->workers; worker < group->workers + group->worker_count;
         worker++) {
        output_drain(worker->outputs[1]);
        if (worker->dump_tail)
            json_array_append_new(stacks, sum_up(worker));
        free(worker->dump_tail);
        worker->dump_tail = NULL;
    }
    group_tell(group, "stacks", json_pack("{so}", "stacks", stacks));
}

static void on_dumped(void *context, int wait_status, const char *output)
{
    (void)wait_status;
    struct worker *worker = context;
    worker->dump = NULL;
    free(worker->native_stack);
    worker->native_stack = xstrdup(output);
    output_interject(worker->outputs[1], output);
    report_when_complete(worker->group);
    group_end_errand(worker->group);
}

void stacks_dump(struct group *group, bool force)
{
    AUTO_FREE char *program = child_libexec_path("stacks");
    for (struct worker *worker = group->workers; worker < group->workers + group->worker_count;
         worker++) {
        pid_t pid = worker->keeper ? keeper_program_pid(worker->keeper) : 0;
        if (!pid || worker->dump_tail || group->ending)
            continue;
        json_auto_t *argv = json_pack("[o o s*]", json_string_nocheck(program),
                                      json_sprintf("%d", pid), force ? "force" : NULL);
        group->errands++;
        worker->dump_tail = xcalloc(1, sizeof *worker->dump_tail);
        worker->dump = errand_start(argv, NULL, DUMP_LIMIT_S, on_dumped, worker);
    }
    report_when_complete(group);
}

void group_on_dump(struct group *group, const struct frame *frame)
{
    stacks_dump(group, json_true_at(frame->head, "force"));
}
