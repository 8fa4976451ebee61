/* The saves that this agent holds. The controller says which to hold (shelf.c) and which to write
 * (shelf_write.c); a new attempt gets its state from here or from storage (origin.c). */
#ifndef AGENT_SHELF_H
#define AGENT_SHELF_H

#include "agent/group.h"
#include "format/part.h"

struct held_part {
    json_t *save; /* the worker's message; NULL until it comes */
    int fd;       /* its memory, or -1 */
};

struct held_save {
    int trial, attempt;
    int64_t number, step;
    int first_rank, count, ranks; /* ours are `count` of the attempt's `ranks` */
    struct held_part *parts;
    int arrived;

    bool drafted; /* a worker has put files into storage */
    bool writing;
    json_t *files; /* the manifest entries, once it is written */
    struct held_save *prev, *next;
};

/* shelf.c */
struct held_save *shelf_find(const struct agent *agent, int trial, int64_t number);
void shelf_draft(struct worker *worker, struct frame *frame);
/* Takes the frame's descriptor. */
void shelf_add(struct worker *worker, struct frame *frame);
size_t held_part_bytes(const struct held_part *part, enum part_kind kind);

/* origin.c, once the group is prepared */
/* The message `restored`. */
json_t *origin_describe(const struct group *group);
/* NULL unless the origin is in memory, and that rank's part of it is here. */
const struct held_part *origin_part(const struct group *group, int rank);
/* A new {GROUP: how many reports it has had}. */
json_t *origin_iterations(const struct worker *worker);

#endif
