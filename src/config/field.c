#include "config/field.h"

#include "config/node.h"
#include "config/words.h"
#include "util/alloc.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

enum { QUOTED_LENGTH_MAX = 80 };

struct field field_member(const struct field *map, const char *key)
{
    return (struct field){.value = json_object_get(map->value, key),
                          .node = json_object_get(node_children(map->node), key),
                          .parent = map,
                          .key = key,
                          .secret = map->secret};
}

struct field field_item(const struct field *list, size_t index)
{
    return (struct field){.value = json_array_get(list->value, index),
                          .node = json_array_get(node_children(list->node), index),
                          .parent = list,
                          .index = index,
                          .secret = list->secret};
}

bool field_is_set(const struct field *field)
{
    return field->value && !json_is_null(field->value);
}

const char *field_text(const struct field *field)
{
    const char *typed = node_typed(field->node);
    return typed ? typed : json_string_value(field->value);
}

static void append_path(char **text, const struct field *field)
{
    if (!field->parent)
        return;
    append_path(text, field->parent);
    if (!field->key) {
        xappend(text, "[%zu]", field->index);
        return;
    }
    /* A misplaced NAME=VALUE can become a key. */
    int shown = (int)MIN(strcspn(field->key, "="), QUOTED_LENGTH_MAX);
    xappend(text, "%s%.*s%s", field->parent->parent ? "." : "", shown, field->key,
            field->key[shown] ? "..." : "");
}

json_t *field_refuse(const struct field *field, struct error *err, const char *format, ...)
{
    struct error problem;
    va_list args;
    va_start(args, format);
    vsnprintf(problem.text, sizeof problem.text, format, args);
    va_end(args);

    const struct field *written = field;
    while (!written->node && written->parent)
        written = written->parent;
    AUTO_FREE char *subject = xstrdup(written->node ? node_source(written->node) : "config");
    if (node_line(written->node) && (written->parent || written == field))
        xappend(&subject, ":%zu", node_line(written->node));
    xappend(&subject, ": %s", field->parent ? "" : "the config");
    append_path(&subject, field);
    error_set(err, "%s %s", subject, problem.text);
    return NULL;
}

json_t *field_expect(const struct field *field, struct error *err, const char *format, ...)
{
    struct error wanted;
    va_list args;
    va_start(args, format);
    vsnprintf(wanted.text, sizeof wanted.text, format, args);
    va_end(args);

    if (!field_is_set(field))
        return field_refuse(field, err, "is missing; it must be %s", wanted.text);
    if (json_is_object(field->value) || json_is_array(field->value))
        return field_refuse(field, err, "must be %s, not a %s", wanted.text,
                            json_is_array(field->value) ? "list" : "map");
    const char *text = field_text(field);
    if (field->secret || !field->parent || !text || strlen(text) > QUOTED_LENGTH_MAX)
        return field_refuse(field, err, "must be %s", wanted.text);
    if (node_typed(field->node))
        return field_refuse(field, err, "must be %s, not %s", wanted.text, text);
    return field_refuse(field, err, "must be %s, not the text \"%s\"", wanted.text, text);
}

int field_check_keys(const struct field *map, const char *words, struct error *err)
{
    const char *key;
    json_t *unused;
    json_object_foreach(map->value, key, unused) {
        if (words_have(words, key))
            continue;
        struct field member = field_member(map, key);
        json_auto_t *names = words_set(words);
        AUTO_FREE char *advice = words_advice(names, key);
        field_refuse(&member, err, "is an unknown key; %s", advice);
        return -1;
    }
    return 0;
}

json_t *field_integer(const struct field *field, int64_t min, int64_t max, struct error *err)
{
    double real = json_real_value(field->value);
    bool whole = json_is_real(field->value) && real == trunc(real) && fabs(real) <= 0x1p53;
    int64_t value = whole ? (int64_t)real : json_integer_value(field->value);
    if (whole || json_is_integer(field->value)) {
        if (value > max)
            return field_expect(field, err, "at most %" PRId64, max);
        if (value >= min)
            return json_integer(value);
    }
    if (min == INT64_MIN)
        return field_expect(field, err, "an integer");
    return field_expect(field, err, "an integer of at least %" PRId64, min);
}

json_t *field_real(const struct field *field, struct error *err)
{
    if (!json_is_number(field->value))
        return field_expect(field, err, "a finite number");
    return json_real(json_number_value(field->value));
}

json_t *field_choice(const struct field *field, const char *words, struct error *err)
{
    const char *text = json_string_value(field->value);
    if (text && words_have(words, text))
        return json_incref(field->value);
    json_auto_t *choices = words_set(words);
    AUTO_FREE char *list = words_listed(choices);
    return field_expect(field, err, "%s%s", json_object_size(choices) > 1 ? "one of " : "", list);
}

json_t *field_anything(const struct field *field, struct error *err)
{
    if (json_is_string(field->value) && node_typed(field->node))
        return field_refuse(field, err,
                            "is a number that JSON cannot carry to the workers; write a finite "
                            "one that fits in 64 bits, or put quotes around it to pass it as text");
    if (json_is_object(field->value)) {
        json_auto_t *map = json_object();
        const char *key;
        json_t *unused;
        json_object_foreach(field->value, key, unused) {
            struct field member = field_member(field, key);
            if (json_object_set_new(map, key, field_anything(&member, err)) < 0)
                return NULL;
        }
        return json_incref(map);
    }
    if (json_is_array(field->value)) {
        json_auto_t *list = json_array();
        for (size_t i = 0; i < json_array_size(field->value); i++) {
            struct field item = field_item(field, i);
            if (json_array_append_new(list, field_anything(&item, err)) < 0)
                return NULL;
        }
        return json_incref(list);
    }
    return field->value ? json_incref(field->value) : field_expect(field, err, "given");
}
