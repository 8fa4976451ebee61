/* Where a journal keeps its segments: the run directory's files, or a simulator's memory. All of
 * this blocks, and failures leave errno set. */
#ifndef STORE_SEGMENTS_H
#define STORE_SEGMENTS_H

#include "util/error.h"

#include <stdio.h>

struct segment_store {
    /* The highest number in a listing, which may be stale; 0 if it is empty. */
    int (*list)(const char *dir, struct error *err);

    /* Looks past any cache. Returns 1, 0 or -1. */
    int (*exists)(const char *dir, int segment, struct error *err);

    FILE *(*read)(const char *dir, int segment, struct error *err);

    /* Makes it appear whole and durable, and returns a handle to append by. Of many callers one
     * wins; the others fail with EEXIST. */
    int (*create)(const char *dir, int segment, const char *text, size_t size, struct error *err);

    /* Durable on return. A crash or a failure may leave any start of the text. */
    int (*append)(int handle, const char *text, size_t size);

    void (*close)(int handle);

    /* The time of day, for headers. */
    double (*time_s)(void);
};

extern const struct segment_store SEGMENT_FILES;

/* The caller frees it. */
char *segment_path(const char *dir, int segment);

#endif
