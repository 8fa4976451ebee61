#include "format/text.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void text_add_bytes(struct text *text, const void *bytes, size_t size)
{
    if (!text->failed && size >= text->capacity - text->size) {
        size_t capacity = (text->size + size) * 2 + 256;
        char *grown = realloc(text->bytes, capacity);
        text->failed = !grown;
        if (grown)
            *text = (struct text){grown, text->size, capacity, false};
    }
    if (text->failed)
        return;
    *(char *)mempcpy(text->bytes + text->size, bytes, size) = '\0';
    text->size += size;
}

void text_add_integer(struct text *text, int64_t value)
{
    char digits[sizeof "-9223372036854775808"];
    char *end = digits + sizeof digits;
    char *start = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do
        *--start = (char)('0' + rest % 10);
    while (rest /= 10);
    if (value < 0)
        *--start = '-';
    text_add_bytes(text, start, (size_t)(end - start));
}

void text_add_real(struct text *text, double value)
{
    if (!isfinite(value)) {
        text_add(text, isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
        return;
    }
    char digits[40];
    for (int count = 15; count <= 17; count++) {
        snprintf(digits, sizeof digits, "%.*g", count, value);
        if (count == 17 || strtod(digits, NULL) == value)
            break;
    }
    text_add(text, digits);
    if (!strpbrk(digits, ".e"))
        text_add(text, ".0");
}

void text_add_quoted(struct text *text, const char *string)
{
    text_add(text, "\"");
    for (;; string++) {
        size_t plain = 0;
        while ((unsigned char)string[plain] >= ' ' && string[plain] != '"' && string[plain] != '\\')
            plain++;
        text_add_bytes(text, string, plain);
        string += plain;
        if (!*string)
            break;
        char escape[sizeof "\\u0000"] = {'\\', *string};
        if (*string < ' ')
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)*string);
        text_add(text, escape);
    }
    text_add(text, "\"");
}

bool text_is_utf8(const char *string)
{
    while (*string && (unsigned char)*string < 128)
        string++;
    if (!*string)
        return true;
    json_auto_t *checked = json_string(string);
    return checked;
}
