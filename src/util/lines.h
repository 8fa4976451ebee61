/* Putting the text of several sources into one file, with a tag at the start of each line. */
#ifndef UTIL_LINES_H
#define UTIL_LINES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct line_cursor {
    uintptr_t owner; /* the source that has left a line open, or 0 */
    bool wants_tag;
};

struct line_sink {
    void (*put)(void *context, const char *bytes, size_t size);
    void *context;
};

/* Ends another source's open line first. A redrawing after a carriage return gets the tag too. */
void lines_write(struct line_cursor *cursor, struct line_sink sink, uintptr_t source,
                 const char *tag, const char *bytes, size_t size);

#endif
