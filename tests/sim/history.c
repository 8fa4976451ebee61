#include "history.h"

#include "disk.h"
#include "promises.h"
#include "util/alloc.h"
#include "util/json.h"

struct node {
    json_t *record;
    int parent, depth;
};

static struct tree {
    struct node *nodes; /* the first is the root, and has no record */
    int count;
    struct history acknowledged;
} * tree;

static void clear(void *context)
{
    (void)context;
    free(tree->nodes);
    state_destroy(tree->acknowledged.state);
}

static int add_node(struct node node)
{
    tree->nodes = xgrow(tree->nodes, (size_t)tree->count, sizeof node);
    tree->nodes[tree->count] = node;
    return tree->count++;
}

void history_begin(void)
{
    tree = allocate(sizeof *tree, clear);
    tree->acknowledged.state = state_create();
    add_node((struct node){0});
}

void history_add(struct history *history, json_t *record)
{
    int depth = tree->nodes[history->head].depth + 1;
    history->head = add_node((struct node){retain(json_incref(record)), history->head, depth});
    json_object_set_new(record, "node", json_integer(history->head));
}

int history_visit(void *context, const json_t *record, struct error *err)
{
    struct history *history = context;
    bool is_snapshot = json_text_is(record, "type", "snapshot");
    int node = json_int_at(record, is_snapshot ? "state.node" : "node");
    REQUIRE(is_snapshot || tree->nodes[node].parent == history->head, "a replay skips a record");
    history->head = node;
    return state_apply(history->state, record, err);
}

json_t *history_snapshot(const struct history *history)
{
    json_t *snapshot = state_snapshot(history->state);
    json_object_set_new(snapshot, "node", json_integer(history->head));
    return snapshot;
}

/* The records after `from`, up to `to`, then NULL. The caller frees the array. */
static json_t **path_between(int from, int to)
{
    int length = tree->nodes[to].depth - tree->nodes[from].depth;
    json_t **path = xcalloc(length > 0 ? (size_t)length + 1 : 1, sizeof(json_t *));
    for (; length > 0; to = tree->nodes[to].parent)
        path[--length] = tree->nodes[to].record;
    REQUIRE(to == from, "an acknowledged record is lost");
    return path;
}

static void take_in(const json_t *record)
{
    if (json_text_is(record, "type", "together")) {
        JSON_EACH(part, json_at(record, "records"))
            take_in(part);
        return;
    }
    trace_json(NULL, "acknowledged:", record);
    promises_check_record(record);
    state_apply(tree->acknowledged.state, record, NULL);
    if (json_text_is(record, "type", "checkpoint_committed"))
        promises_check_checkpoints(json_int_at(record, "trial"));
}

void history_acknowledge(int head, int segment)
{
    REQUIRE(segment == disk_newest_segment(), "a leader commits although it has a successor");
    AUTO_FREE json_t **path = path_between(tree->acknowledged.head, head);
    for (json_t **record = path; *record; record++)
        take_in(*record);
    tree->acknowledged.head = head;
}

const struct run_state *history_acknowledged(void)
{
    return tree->acknowledged.state;
}

static struct run_state *through_snapshot(struct run_state *state)
{
    json_auto_t *record = json_pack("{ss so}", "type", "snapshot", "state", state_snapshot(state));
    state_destroy(state);
    state = state_create();
    state_apply(state, record, NULL);
    return state;
}

void history_check_replay(const struct history *history)
{
    AUTO_FREE json_t **path = path_between(0, history->head);
    int snapshot_at = one_in(2) ? pick(0, tree->nodes[history->head].depth) : -1;
    struct run_state *state = state_create();
    for (int i = 0; path[i]; i++) {
        state_apply(state, path[i], NULL);
        if (i == snapshot_at)
            state = through_snapshot(state);
    }
    json_auto_t *expected = state_snapshot(state);
    json_auto_t *actual = state_snapshot(history->state);
    state_destroy(state);
    const char *key;
    json_t *value;
    json_object_foreach(expected, key, value)
        REQUIRE(json_equal(value, json_object_get(actual, key)),
                "a state differs from its replay in %s", key);
    REQUIRE(json_object_size(expected) == json_object_size(actual),
            "a state has more than its replay");
}
