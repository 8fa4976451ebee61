/* A rank's part of a checkpoint is up to two safetensors files. Its own has its note and its
 * tensors, less those that are stored elsewhere; then PART_NAMES in the metadata lists them all, in
 * order, as JSON. A missing one is in some rank's share of the replicated tensors, or else is the
 * same as rank 0's. */
#ifndef FORMAT_PART_H
#define FORMAT_PART_H

#include "util/error.h"

#include <dettrain.h>
#include <jansson.h>

enum part_kind { PART_OWN, PART_SHARE, PART_KINDS };

#define PART_NAMES "names"
/* Present if the whole state was declared the same on all ranks. */
#define PART_REPLICATED "replicated"

/* A file that starts at a multiple of this in memory goes to storage without a copy. */
enum { PART_ALIGNMENT = 4096 };

struct part_name {
    char text[sizeof "shared-2147483647.safetensors"];
};

struct part_name part_name(enum part_kind kind, int rank);

/* The value for PART_NAMES, which the caller frees; NULL if memory ran out. */
char *part_list_names(const struct dettrain_tensor *tensors, size_t count);

/* Writes one file. Large ones bypass the page cache where they can: filling it takes a core from
 * training, and counts against the job's memory. */
struct part_writer;

struct part_writer *part_writer_open(const char *dir, enum part_kind kind, int rank, size_t size,
                                     struct error *err);

/* A failure shows in part_writer_close too. */
int part_writer_add(struct part_writer *writer, const void *bytes, size_t size);

/* Returns the file's manifest entry once all `size` bytes are durable. Otherwise removes it, and
 * sets `err` if writing was what failed. */
json_t *part_writer_close(struct part_writer *writer, struct error *err);

#endif
