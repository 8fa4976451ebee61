/* JSON written straight into a growing buffer, where building jansson values would cost a training
 * step too much. */
#ifndef FORMAT_TEXT_H
#define FORMAT_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Starts as zeros. The caller frees `bytes`, which always ends in a NUL. */
struct text {
    char *bytes;
    size_t size, capacity;
    bool failed; /* memory ran out, and all that was added since is lost */
};

void text_add_bytes(struct text *text, const void *bytes, size_t size);

static inline void text_add(struct text *text, const char *string)
{
    text_add_bytes(text, string, strlen(string));
}

void text_add_integer(struct text *text, int64_t value);

/* As json_from_double and json_to_text would. */
void text_add_real(struct text *text, double value);

/* `string` must be UTF-8. */
void text_add_quoted(struct text *text, const char *string);

bool text_is_utf8(const char *string);

#endif
