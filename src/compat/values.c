#include "compat/values.h"

#include "util/alloc.h"
#include "util/json.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

enum { PORT_MAX = 65535, SECONDS_MAX = 365 * 86400 };

int value_number(const char *label, const char *text, int min, int max, int *number,
                 struct error *err)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || end[strspn(end, " \t\n")] || value < min)
        return error_set(err, "%s is '%s', but must be a whole number, %d or more", label, text,
                         min);
    if (value > max)
        return error_set(err, "%s is %s, but must be %d or less", label, text, max);
    *number = (int)value;
    return 0;
}

int value_seconds(const char *label, const char *text, double *seconds, struct error *err)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0))
        return error_set(err, "%s is '%s', but must be a number of seconds", label, text);
    *seconds = value < SECONDS_MAX ? value : SECONDS_MAX;
    return 0;
}

json_t *value_split(const char *text, char separator)
{
    json_t *pieces = json_array();
    for (bool more = text[strspn(text, " ")]; more;) {
        text += strspn(text, " ");
        const char *end = strchrnul(text, separator);
        size_t length = (size_t)(end - text);
        while (length && text[length - 1] == ' ')
            length--;
        json_array_append_new(pieces, json_stringn_nocheck(text, length));
        more = *end;
        text = end + 1;
    }
    return pieces;
}

json_t *value_words(const char *text)
{
    json_t *words = json_array();
    AUTO_FREE char *word = xmalloc(strlen(text) + 1);
    size_t length = 0;
    do {
        bool escaped = text[0] == ',' && text[1] == ',';
        if (escaped || (*text && *text != ',')) {
            word[length++] = *text;
            text += escaped;
        } else {
            json_array_append_new(words, json_stringn_nocheck(word, length));
            length = 0;
        }
    } while (*text++);
    return words;
}

static int add_streams(json_t *map, const char *item, bool alone)
{
    json_auto_t *parts = value_split(item, ':');
    size_t count = json_array_size(parts);
    int rank = 0;
    int streams;
    if (count != 2 && (count != 1 || !alone))
        return -1;
    const char *first = json_string_value(json_array_get(parts, 0));
    const char *last = json_string_value(json_array_get(parts, count - 1));
    if (value_number("", first, 0, INT_MAX, &rank, NULL) < 0 ||
        value_number("", last, 0, 3, &streams, NULL) < 0)
        return -1;
    AUTO_FREE char *key = count == 2 ? xformat("%d", rank) : xstrdup("*");
    return json_object_set_new(map, key, json_integer(streams));
}

json_t *value_streams(const char *label, const char *text, struct error *err)
{
    json_auto_t *items = value_split(text, ',');
    json_auto_t *map = json_object();
    bool valid = json_array_size(items) > 0;
    JSON_EACH(item, items)
        valid &= add_streams(map, json_string_value(item), json_array_size(items) == 1) == 0;
    if (valid)
        return json_incref(map);
    error_set(err,
              "%s is '%s', but must be 0, 1 (stdout), 2 (stderr) or 3 (both), or one of those "
              "for each local rank, as in 0:1,1:2",
              label, text);
    return NULL;
}

char *value_endpoint(const char *text, int *port, struct error *err)
{
    text += strspn(text, " ");
    const char *colon = strrchr(text, ':');
    if (colon && strchr(colon, ']'))
        colon = NULL;
    if (colon && value_number("the endpoint's port", colon + 1, 0, PORT_MAX, port, err) < 0)
        return NULL;
    int length = colon ? (int)(colon - text) : (int)strlen(text);
    bool bracketed = length > 1 && text[0] == '[' && text[length - 1] == ']';
    char *host = xformat("%.*s", length - 2 * bracketed, text + bracketed);
    bool valid = *host;
    for (const char *at = host; *at; at++)
        valid &= isalnum((unsigned char)*at) || strchr("_.:-", *at);
    if (valid)
        return host;
    error_set(err, "the endpoint is '%s', but must be HOST or HOST:PORT", text);
    free(host);
    return NULL;
}

/* The value of the macro after the dollar sign at *at, which then moves past it; or NULL. */
static const char *take_macro(const char **at, const json_t *macros)
{
    bool braced = (*at)[1] == '{';
    const char *name = *at + 1 + braced;
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    const char *value = json_string_value(json_object_getn(macros, name, length));
    if (!value || (braced && name[length] != '}'))
        return NULL;
    *at = name + length + braced;
    return value;
}

char *value_substitute(const char *text, const json_t *macros)
{
    char *result = xstrdup("");
    for (const char *dollar; (dollar = strchr(text, '$'));) {
        xappend(&result, "%.*s", (int)(dollar - text), text);
        text = dollar;
        const char *value = take_macro(&text, macros);
        xappend(&result, "%s", value ? value : "$");
        if (!value)
            text += dollar[1] == '$' ? 2 : 1;
    }
    xappend(&result, "%s", text);
    return result;
}
