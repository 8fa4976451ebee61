#include "util/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *json_at(const json_t *root, const char *path)
{
    for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
        root = json_object_getn(root, path, (size_t)(dot - path));
    json_t *value = json_object_get(root, path);
    return json_is_null(value) ? NULL : value;
}

const char *json_text_at(const json_t *root, const char *path)
{
    const char *text = json_string_value(json_at(root, path));
    return text ? text : "";
}

int json_int_at(const json_t *root, const char *path)
{
    return (int)json_int64_at(root, path);
}

int64_t json_int64_at(const json_t *root, const char *path)
{
    return json_integer_value(json_at(root, path));
}

bool json_true_at(const json_t *root, const char *path)
{
    const json_t *value = json_at(root, path);
    return json_is_true(value);
}

double json_double_at(const json_t *root, const char *path)
{
    return json_to_double(json_at(root, path));
}

bool json_text_is(const json_t *root, const char *path, const char *text)
{
    return strcmp(json_text_at(root, path), text) == 0;
}

json_t *json_from_double(double value)
{
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

double json_to_double(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value);
    const char *text = json_string_value(value);
    if (text && strcmp(text, "Infinity") == 0)
        return INFINITY;
    return text && strcmp(text, "-Infinity") == 0 ? -INFINITY : NAN;
}

json_t *json_from_message(const char *text)
{
    json_t *value = json_string(text);
    char *plain = value ? NULL : strdup(text);
    if (!plain)
        return value;
    for (char *at = plain; *at; at++)
        if ((unsigned char)*at > 127)
            *at = '?';
    value = json_string(plain);
    free(plain);
    return value;
}

/* Writes the real of `length` characters at `in` to `out`, no longer, and returns its length. */
static size_t shorten_real(char *out, const char *in, size_t length)
{
    double value = strtod(in, NULL);
    for (int digits = 15; digits < 17 && length > 16; digits++) {
        char text[40];
        size_t size = (size_t)snprintf(text, sizeof text, "%.*g", digits, value);
        if (size <= length && strtod(text, NULL) == value && strpbrk(text, ".e")) {
            memcpy(out, text, size);
            return size;
        }
    }
    memmove(out, in, length);
    return length;
}

char *json_to_text(const json_t *value, size_t flags)
{
    char *text = json_dumps(value, flags | JSON_ENCODE_ANY | (flags ? 0 : JSON_COMPACT));
    if (!text)
        return NULL;
    char *out = text;
    bool quoted = false;
    for (const char *in = text; *in;) {
        size_t number = quoted ? 0 : strspn(in, "-+0123456789.e");
        if (number && memchr(in, '.', number)) {
            out += shorten_real(out, in, number);
            in += number;
            continue;
        }
        quoted ^= *in == '"';
        if (*in == '\\')
            *out++ = *in++;
        *out++ = *in++;
    }
    *out = '\0';
    return text;
}
