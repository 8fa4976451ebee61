#include "config/buffer.h"

#include "util/say.h"

#include <stdlib.h>

void buffer_open(struct buffer *buffer)
{
    buffer->stream = open_memstream(&buffer->bytes, &buffer->size);
    if (!buffer->stream) {
        say("out of memory");
        abort();
    }
}

json_t *buffer_close(struct buffer *buffer)
{
    fclose(buffer->stream);
    json_t *text = json_stringn_nocheck(buffer->bytes, buffer->size);
    free(buffer->bytes);
    return text;
}
