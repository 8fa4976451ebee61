/* Text that is built piece by piece, in linear time. */
#ifndef CONFIG_BUFFER_H
#define CONFIG_BUFFER_H

#include <jansson.h>
#include <stdio.h>

struct buffer {
    FILE *stream;
    char *bytes;
    size_t size;
};

/* The buffer must not move until it is closed. */
void buffer_open(struct buffer *buffer);

/* Returns what was written to the stream, as a new string that need not be UTF-8. */
json_t *buffer_close(struct buffer *buffer);

#endif
