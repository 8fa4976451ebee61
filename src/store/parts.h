/* Writing the parts that one agent holds in memory into a checkpoint's draft. */
#ifndef STORE_PARTS_H
#define STORE_PARTS_H

#include "format/part.h"

struct memory_part {
    int rank;
    int fd; /* -1 if the rank has nothing in memory */
    size_t bytes[PART_KINDS];
};

/* `parts` are those of consecutive ranks, in order, out of `ranks`. Appends their manifest entries
 * to `files`. */
int parts_write(const char *path, const struct memory_part *parts, int count, int ranks,
                json_t *files, struct error *err);

#endif
