/* Metrics and logs. Each agent appends to a plain data file, and to an index that says whose bytes
 * each stretch is. Data is written first, so the index never names what a crash tore. */
#ifndef STORE_STREAM_H
#define STORE_STREAM_H

#include "util/error.h"

#include <stddef.h>
#include <stdint.h>

enum stream_kind { STREAM_METRICS, STREAM_LOGS };

struct stream_source {
    int trial, attempt, rank;
    int fd; /* 1 or 2 in logs, 0 in metrics */
};

struct stream_chunk {
    struct stream_source source;
    int64_t time_ms;
    int64_t size;
    int64_t offset; /* these two are set by reading */
    int file;
};

struct stream_writer;

/* No file is made before there is something to put in it. */
struct stream_writer *stream_writer_create(const char *dir, enum stream_kind kind, int epoch,
                                           int agent);

/* `data` holds the chunks one after the other. */
int stream_append(struct stream_writer *writer, const struct stream_chunk *chunks, size_t count,
                  const void *data, struct error *err);
int stream_sync(struct stream_writer *writer, struct error *err);
void stream_writer_destroy(struct stream_writer *writer);

struct stream_reader;

struct stream_reader *stream_reader_create(const char *dir, enum stream_kind kind);

/* The chunks that all agents have added since the last call, in no order. The caller frees them. */
struct stream_chunk *stream_poll(struct stream_reader *reader, size_t *count, struct error *err);

/* The chunk's bytes and a NUL, which the caller frees. *size falls short where a crash lost some.
 */
char *stream_read(struct stream_reader *reader, const struct stream_chunk *chunk, size_t *size,
                  struct error *err);
void stream_reader_destroy(struct stream_reader *reader);

#endif
