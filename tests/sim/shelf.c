/* shelf.c.  */
#include "disk.h"
#include "group.h"
#include "history.h"
#include "scenario.h"
#include "util/json.h"

struct transfer {
    struct agent *agent;
    json_t *command, *part;
    bool succeeded;
};

void shelf_add(struct group *group, const json_t *saved)
{
    json_array_append_new(group->agent->shelf,
                          json_pack("{si sO sO sO si}", "trial", group->attempt->trial, "save",
                                    json_at(saved, "save"), "step", json_at(saved, "step"),
                                    "first_rank", json_at(group->start, "first_rank"), "ranks",
                                    (int)json_array_size(json_at(group->start, "local_slots"))));
}

static json_t *held_part(const struct agent *agent, int trial, const json_t *save)
{
    JSON_EACH(part, agent->shelf)
        if (json_int_at(part, "trial") == trial && json_equal(json_at(part, "save"), save))
            return part;
    return NULL;
}

void shelf_hold(struct agent *agent, json_t *command)
{
    for (size_t i = json_array_size(agent->shelf); i-- > 0;) {
        const json_t *part = json_array_get(agent->shelf, i);
        bool held = json_int_at(part, "trial") != json_int_at(command, "trial") ||
                    json_int64_at(part, "save") > json_int64_at(command, "through");
        JSON_EACH(number, json_at(command, "saves"))
            held |= json_equal(number, json_at(part, "save"));
        if (!held)
            json_array_remove(agent->shelf, i);
    }
}

static void write_part(void *context)
{
    struct transfer *transfer = context;
    transfer->succeeded = transfer->part && disk_write_part(transfer->command, transfer->part);
}

static void part_written(void *context)
{
    const struct transfer *transfer = context;
    agent_tell_leader(transfer->agent, json_pack("{ss sO sO ss*}", "type", "written", "trial",
                                                 json_at(transfer->command, "trial"), "save",
                                                 json_at(transfer->command, "save"), "error",
                                                 transfer->succeeded ? NULL
                                                 : transfer->part    ? "the disk is full"
                                                                     : SAVE_IS_GONE));
    agent_on_progress(transfer->agent);
}

void shelf_write(struct agent *agent, json_t *command)
{
    json_t *part = held_part(agent, json_int_at(command, "trial"), json_at(command, "save"));
    struct transfer *transfer = allocate(sizeof *transfer, NULL);
    *transfer = (struct transfer){
        .agent = agent, .command = retain(json_incref(command)), .part = retain(json_incref(part))};
    lane_add(agent->storage, write_part, part_written, transfer);
}

static void open_origin(void *context)
{
    (void)context;
    lane_sleep(between(0, scenario.disk_latency_s));
}

static bool origin_is_there(const struct group *group)
{
    const json_t *origin = json_at(group->start, "origin");
    if (json_at(origin, "parent"))
        return disk_checkpoint_step(json_int_at(origin, "parent"),
                                    json_text_at(origin, "parent_checkpoint")) >= 0;
    return !origin ||
           disk_checkpoint_step(group->attempt->trial, json_text_at(origin, "checkpoint")) ==
               json_int_at(origin, "step");
}

static void origin_opened(void *context)
{
    struct group *group = context;
    const struct attempt *attempt = group->attempt;
    const struct trial *trial = state_trial(history_acknowledged(), attempt->trial);
    if (origin_is_there(group))
        group_prepared(group);
    else
        REQUIRE(trial->attempts > attempt->number || trial->phase != PHASE_RUNNING,
                "trial %d starts from a checkpoint that is not there", attempt->trial);
    agent_on_progress(group->agent);
}

void shelf_prepare(struct group *group)
{
    const json_t *start = group->start;
    if (!json_at(start, "origin.save")) {
        lane_add(group->agent->storage, open_origin, origin_opened, group);
        return;
    }
    const json_t *part =
        held_part(group->agent, group->attempt->trial, json_at(start, "origin.save"));
    if (!part) {
        group_report(group, "worker_failed",
                     json_pack("{ss sb}", "reason", SAVE_IS_GONE, "primary", true));
        return;
    }
    REQUIRE(json_int_at(part, "step") == json_int_at(start, "origin.step") &&
                json_int_at(part, "first_rank") == json_int_at(start, "first_rank"),
            "trial %d starts from the wrong part of a save", group->attempt->trial);
    group_prepared(group);
}
