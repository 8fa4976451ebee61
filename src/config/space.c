#include "config/space.h"

#include "config/node.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>
#include <string.h>

/* Copies member `name` of `field` to `resolved`, as `check` returns it. */
static int take(json_t *resolved, const struct field *field, const char *name,
                json_t *(*check)(const struct field *, struct error *), struct error *err)
{
    struct field member = field_member(field, name);
    return json_object_set_new(resolved, name, check(&member, err));
}

static int resolve_const(json_t *resolved, const struct field *field, struct error *err)
{
    return take(resolved, field, "val", field_anything, err);
}

static json_t *some_values(const struct field *field, struct error *err)
{
    if (!json_is_array(field->value))
        return field_expect(field, err, "a list");
    if (json_array_size(field->value) == 0)
        return field_refuse(field, err, "must not be empty");
    return field_anything(field, err);
}

static int resolve_categorical(json_t *resolved, const struct field *field, struct error *err)
{
    return take(resolved, field, "vals", some_values, err);
}

static int take_bounds(json_t *resolved, const struct field *field,
                       json_t *(*check)(const struct field *, struct error *), struct error *err)
{
    if (take(resolved, field, "minval", check, err) < 0 ||
        take(resolved, field, "maxval", check, err) < 0)
        return -1;
    struct field count = field_member(field, "count");
    if (field_is_set(&count) &&
        json_object_set_new(resolved, "count", field_integer(&count, 1, INT32_MAX, err)) < 0)
        return -1;
    double width = json_double_at(resolved, "maxval") - json_double_at(resolved, "minval");
    /* Large integers that differ can be equal as doubles. */
    bool ordered =
        width > 0 || json_int64_at(resolved, "minval") < json_int64_at(resolved, "maxval");
    if (ordered && isfinite(width))
        return 0;

    struct field min = field_member(field, "minval");
    struct field max = field_member(field, "maxval");
    bool max_is_from_option = node_line(max.node) == 0;
    if (ordered)
        field_refuse(field, err, "has too wide a range");
    else if (max_is_from_option)
        field_expect(&max, err, "above minval");
    else
        field_expect(&min, err, "below maxval");
    return -1;
}

static json_t *any_integer(const struct field *field, struct error *err)
{
    return field_integer(field, INT64_MIN, INT64_MAX, err);
}

static int resolve_int(json_t *resolved, const struct field *field, struct error *err)
{
    return take_bounds(resolved, field, any_integer, err);
}

static int resolve_double(json_t *resolved, const struct field *field, struct error *err)
{
    return take_bounds(resolved, field, field_real, err);
}

static json_t *positive_real(const struct field *field, struct error *err)
{
    if (json_number_value(field->value) <= 0)
        return field_expect(field, err, "a number above 0");
    return field_real(field, err);
}

static int resolve_log(json_t *resolved, const struct field *field, struct error *err)
{
    if (take(resolved, field, "base", positive_real, err) < 0 ||
        resolve_double(resolved, field, err) < 0)
        return -1;
    double base = json_double_at(resolved, "base");
    if (isfinite(pow(base, json_double_at(resolved, "minval"))) &&
        isfinite(pow(base, json_double_at(resolved, "maxval"))))
        return 0;
    field_refuse(field, err, "reaches infinity; minval and maxval are exponents of base");
    return -1;
}

static json_t *draw_const(const json_t *range, struct twister *random)
{
    (void)random;
    return json_deep_copy(json_object_get(range, "val"));
}

static json_t *draw_categorical(const json_t *range, struct twister *random)
{
    const json_t *values = json_at(range, "vals");
    size_t index = twister_up_to(random, json_array_size(values) - 1);
    return json_deep_copy(json_array_get(values, index));
}

static json_t *draw_int(const json_t *range, struct twister *random)
{
    /* Unsigned, since the width may not fit otherwise. */
    uint64_t min = (uint64_t)json_int64_at(range, "minval");
    uint64_t max = (uint64_t)json_int64_at(range, "maxval");
    uint64_t value = min + twister_up_to(random, max - min);
    return json_integer((json_int_t)value);
}

static double draw_between_bounds(const json_t *range, struct twister *random)
{
    double min = json_double_at(range, "minval");
    return min + (json_double_at(range, "maxval") - min) * twister_unit(random);
}

static json_t *draw_double(const json_t *range, struct twister *random)
{
    return json_real(draw_between_bounds(range, random));
}

static json_t *draw_log(const json_t *range, struct twister *random)
{
    return json_real(pow(json_double_at(range, "base"), draw_between_bounds(range, random)));
}

static const struct type {
    const char *name;
    const char *keys;
    int (*resolve)(json_t *resolved, const struct field *field, struct error *err);
    json_t *(*draw)(const json_t *range, struct twister *random);
} types[] = {
    {"const", "type val", resolve_const, draw_const},
    {"int", "type minval maxval count", resolve_int, draw_int},
    {"double", "type minval maxval count", resolve_double, draw_double},
    {"log", "type base minval maxval count", resolve_log, draw_log},
    {"categorical", "type vals", resolve_categorical, draw_categorical},
};

static const struct type *type_of(const json_t *member)
{
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (json_text_is(member, "type", types[i].name))
            return &types[i];
    return NULL;
}

bool space_is_group(const json_t *member)
{
    return !type_of(member);
}

static json_t *refuse_type(const struct field *field, struct error *err)
{
    AUTO_FREE char *list = NULL;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        xappend(&list, "%s%s", i ? ", " : "", types[i].name);
    struct field type = field_member(field, "type");
    field_expect(&type, err, "one of %s", list);
    if (field_is_set(&type) && err)
        error_set(err, "%s; a map with a type key of its own goes in {type: const, val: ...}",
                  err->text);
    return NULL;
}

static json_t *resolve_member(const struct field *field, struct error *err)
{
    if (!json_is_object(field->value))
        return json_pack("{s:s, s:o}", "type", "const", "val", field_anything(field, err));
    /* A range whose type is missing or mistyped would otherwise pass as a group of constants. */
    bool needs_type = json_object_get(field->value, "type") || json_at(field->value, "vals") ||
                      (json_at(field->value, "minval") && json_at(field->value, "maxval"));
    if (!needs_type)
        return space_resolve(field, err);

    const struct type *type = type_of(field->value);
    if (!type)
        return refuse_type(field, err);
    json_auto_t *resolved = json_pack("{s:s}", "type", type->name);
    if (field_check_keys(field, type->keys, err) < 0 || type->resolve(resolved, field, err) < 0)
        return NULL;
    return json_incref(resolved);
}

json_t *space_resolve(const struct field *field, struct error *err)
{
    if (!json_is_object(field->value))
        return field_expect(field, err, "a map");
    json_auto_t *group = json_object();
    const char *name;
    json_t *unused;
    json_object_foreach(field->value, name, unused) {
        struct field member = field_member(field, name);
        if (json_object_set_new(group, name, resolve_member(&member, err)) < 0)
            return NULL;
    }
    return json_incref(group);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char **space_sorted_names(const json_t *space)
{
    const char **names = xcalloc(json_object_size(space) + 1, sizeof *names);
    size_t count = 0;
    const char *name;
    json_t *member;
    json_object_foreach((json_t *)space, name, member)
        names[count++] = name;
    qsort(names, count, sizeof *names, by_name);
    return names;
}

json_t *space_sample(const json_t *space, struct twister *random)
{
    AUTO_FREE const char **names = space_sorted_names(space);
    json_t *values = json_object();
    for (size_t i = 0; names[i]; i++) {
        const json_t *member = json_object_get(space, names[i]);
        const struct type *type = type_of(member);
        json_object_set_new(values, names[i],
                            type ? type->draw(member, random) : space_sample(member, random));
    }
    return values;
}

static void keep_shared_names(json_t *outline, const json_t *other)
{
    const char *name;
    json_t *member;
    void *next;
    json_object_foreach_safe(outline, next, name, member) {
        if (json_object_get(other, name))
            keep_shared_names(member, json_object_get(other, name));
        else
            json_object_del(outline, name);
    }
}

static json_t *outline_member(const json_t *member)
{
    if (space_is_group(member))
        return space_outline(member);
    const json_t *choices = json_at(member, "vals");
    const json_t *example = choices ? json_array_get(choices, 0) : json_at(member, "val");
    json_t *outline = example ? json_deep_copy(example) : json_null();
    JSON_EACH(choice, choices)
        keep_shared_names(outline, choice);
    return outline;
}

json_t *space_outline(const json_t *space)
{
    json_t *outline = json_object();
    const char *name;
    json_t *member;
    json_object_foreach((json_t *)space, name, member)
        json_object_set_new(outline, name, outline_member(member));
    return outline;
}
