#include "util/lines.h"

#include <string.h>

static bool ends_segment(char byte)
{
    return byte == '\n' || byte == '\r';
}

void lines_write(struct line_cursor *cursor, struct line_sink sink, uintptr_t source,
                 const char *tag, const char *bytes, size_t size)
{
    if (cursor->owner && cursor->owner != source) {
        sink.put(sink.context, "\n", 1);
        cursor->owner = 0;
    }
    cursor->wants_tag |= !cursor->owner;
    for (size_t start = 0, end; start < size; start = end) {
        end = *tag ? start + 1 : size;
        while (end < size && !ends_segment(bytes[end - 1]))
            end++;
        bool blank_line = bytes[start] == '\n' && !cursor->owner;
        if (cursor->wants_tag && (blank_line || !ends_segment(bytes[start])))
            sink.put(sink.context, tag, strlen(tag));
        sink.put(sink.context, bytes + start, end - start);
        cursor->wants_tag = ends_segment(bytes[end - 1]);
        cursor->owner = bytes[end - 1] == '\n' ? 0 : source;
    }
}
