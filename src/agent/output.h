/* One of a worker's two output streams, on its way to the console and the logs. */
#ifndef AGENT_OUTPUT_H
#define AGENT_OUTPUT_H

#include "agent/console.h"
#include "agent/recorder.h"

struct output;

struct output_spec {
    struct console *console; /* NULL keeps it from there */
    struct recorder *recorder;
    struct stream_source source;
    const char *tag; /* unless it is "", text is passed on in whole lines */
    /* Sees the bytes as they come; may be NULL. */
    void (*tap)(void *context, int fd, const char *bytes, size_t size);
    void *context;
};

/* Leaves the end for the worker in *write_fd. */
struct output *output_create(const struct output_spec *spec, int *write_fd, struct error *err);

/* Reading pauses while the console or the logs are far behind, which makes the worker wait. Call
 * this when they have made progress. */
void output_resume(struct output *output);

/* Reads now whatever the worker has written. */
void output_drain(struct output *output);

/* Adds lines of our own. */
void output_interject(struct output *output, const char *lines);

/* Passes on whatever is left first. */
void output_destroy(struct output *output);

#endif
