#include "config/template.h"

#include "config/buffer.h"
#include "config/words.h"
#include "util/alloc.h"
#include "util/json.h"

#include <ctype.h>
#include <string.h>

static bool starts_name(char c)
{
    return isalnum((unsigned char)c) || c == '_' || (unsigned char)c > 127;
}

bool placeholder_at(const char *text, const char *at, struct placeholder *found)
{
    if (strncmp(at, "{{", 2) != 0 || (at > text && at[-1] == '$'))
        return false;
    const char *name = at + 2 + strspn(at + 2, " ");
    size_t length = 0;
    while (starts_name(name[length]) || (length && name[length] && strchr(".-/", name[length])))
        length++;
    const char *end = name + length + strspn(name + length, " ");
    if (length == 0 || length >= sizeof found->name || strncmp(end, "}}", 2) != 0)
        return false;
    memcpy(found->name, name, length);
    found->name[length] = '\0';
    found->length = (size_t)(end + 2 - at);
    return true;
}

/* A dot may be part of a name as well as lead into a group. */
static const json_t *look_up(const json_t *values, const char *name)
{
    const json_t *value = json_object_get(values, name);
    for (const char *dot = name; values && !value && (dot = strchr(dot, '.')); dot++)
        value = look_up(json_object_getn(values, name, (size_t)(dot - name)), dot + 1);
    return value;
}

char *placeholder_text(const struct placeholder *placeholder, const json_t *values)
{
    const json_t *value = look_up(values, placeholder->name);
    /* A trial may have been drawn before the config gained the name. */
    if (!value)
        return xformat("{{%s}}", placeholder->name);
    if (json_is_string(value))
        return xstrdup(json_string_value(value));
    if (json_is_boolean(value))
        return xstrdup(json_is_true(value) ? "True" : "False");
    return json_is_null(value) ? xstrdup("None") : json_to_text(value, 0);
}

json_t *template_fill(const char *text, const json_t *values)
{
    struct buffer filled;
    buffer_open(&filled);
    for (const char *at = text; *at;) {
        struct placeholder placeholder;
        if (placeholder_at(text, at, &placeholder)) {
            AUTO_FREE char *value = placeholder_text(&placeholder, values);
            fputs(value, filled.stream);
            at += placeholder.length;
        } else {
            fputc(*at++, filled.stream);
        }
    }
    return buffer_close(&filled);
}

static void collect_names(json_t *names, const json_t *values, const char *prefix)
{
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)values, name, value) {
        AUTO_FREE char *path = xformat("%s%s", prefix, name);
        if (strlen(path) >= sizeof((struct placeholder){0}).name)
            continue;
        json_object_set(names, path, json_true());
        xappend(&path, ".");
        collect_names(names, value, path);
    }
}

int template_check(const char *text, const json_t *values, struct error *err)
{
    for (const char *at = text; *at; at++) {
        struct placeholder placeholder;
        if (!placeholder_at(text, at, &placeholder) || look_up(values, placeholder.name))
            continue;
        json_auto_t *names = json_object();
        collect_names(names, values, "");
        AUTO_FREE char *advice = words_advice(names, placeholder.name);
        return error_set(err, "uses the unknown name {{%s}}; %s", placeholder.name, advice);
    }
    return 0;
}
