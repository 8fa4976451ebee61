#include "config/axes.h"

#include "config/space.h"
#include "util/alloc.h"
#include "util/json.h"

#include <math.h>

static void collect(json_t *axes, const json_t *group, const json_t *path)
{
    AUTO_FREE const char **names = space_sorted_names(group);
    for (const char **name = names; *name; name++) {
        json_t *member = json_object_get(group, *name);
        json_auto_t *longer = json_copy((json_t *)path);
        json_array_append_new(longer, json_string(*name));
        if (space_is_group(member))
            collect(axes, member, longer);
        else if (!json_text_is(member, "type", "const"))
            json_array_append_new(axes, json_pack("{sO sO}", "path", longer, "range", member));
    }
}

json_t *axes_list(const json_t *space)
{
    json_t *axes = json_array();
    json_auto_t *root = json_array();
    collect(axes, space, root);
    return axes;
}

json_t *axis_get(const json_t *axis, const json_t *values)
{
    JSON_EACH(name, json_at(axis, "path"))
        values = json_object_get(values, json_string_value(name));
    return (json_t *)values;
}

void axis_set(const json_t *axis, json_t *values, json_t *value)
{
    const json_t *path = json_at(axis, "path");
    size_t last = json_array_size(path) - 1;
    for (size_t i = 0; i < last; i++)
        values = json_object_get(values, json_string_value(json_array_get(path, i)));
    json_object_set_new(values, json_string_value(json_array_get(path, last)), value);
}

size_t axis_choices(const json_t *axis)
{
    return json_array_size(json_at(axis, "range.vals"));
}

struct scale {
    double min, max;
    double base; /* 0 unless the bounds are exponents */
    bool whole;
};

static struct scale scale_of(const json_t *axis)
{
    const json_t *range = json_at(axis, "range");
    return (struct scale){json_double_at(range, "minval"), json_double_at(range, "maxval"),
                          json_number_value(json_at(range, "base")),
                          json_text_is(range, "type", "int")};
}

static json_t *value_at(struct scale scale, double place)
{
    place = fmin(fmax(place, scale.min), scale.max);
    if (scale.whole)
        return json_integer(llround(place));
    return json_real(scale.base > 0 ? pow(scale.base, place) : place);
}

static double place_of(struct scale scale, double value)
{
    return scale.base > 0 ? log(value) / log(scale.base) : value;
}

double axis_to_unit(const json_t *axis, const json_t *value)
{
    JSON_EACH(choice, json_at(axis, "range.vals"))
        if (json_equal(choice, value))
            return ((double)choice_index + 0.5) / (double)axis_choices(axis);
    struct scale scale = scale_of(axis);
    /* Each whole number has a stretch of the same width. */
    double edge = scale.whole ? 0.5 : 0;
    double unit = (place_of(scale, json_number_value(value)) - scale.min + edge) /
                  (scale.max - scale.min + 2 * edge);
    return fmin(fmax(unit, 0), 1);
}

json_t *axis_from_unit(const json_t *axis, double unit)
{
    double choices = (double)axis_choices(axis);
    if (choices > 0)
        return axis_point(axis, (int64_t)fmin(unit * choices, choices - 1));
    struct scale scale = scale_of(axis);
    double edge = scale.whole ? 0.5 : 0;
    return value_at(scale, scale.min - edge + unit * (scale.max - scale.min + 2 * edge));
}

int64_t axis_point_count(const json_t *axis)
{
    if (axis_choices(axis))
        return (int64_t)axis_choices(axis);
    struct scale scale = scale_of(axis);
    double count = (double)json_int64_at(axis, "range.count");
    return (int64_t)(scale.whole ? fmin(count, scale.max - scale.min + 1) : count);
}

json_t *axis_point(const json_t *axis, int64_t index)
{
    if (axis_choices(axis))
        return json_deep_copy(json_array_get(json_at(axis, "range.vals"), (size_t)index));
    struct scale scale = scale_of(axis);
    int64_t gaps = axis_point_count(axis) - 1;
    double width = scale.max - scale.min;
    return value_at(scale, scale.min + (gaps ? (double)index * width / (double)gaps : width / 2));
}

json_t *axis_scale(const json_t *axis, const json_t *value, double factor)
{
    if (axis_choices(axis))
        return json_deep_copy(value);
    struct scale scale = scale_of(axis);
    double scaled = json_number_value(value) * factor;
    if (scale.whole)
        scaled = factor < 1 ? floor(scaled) : ceil(scaled);
    return value_at(scale, place_of(scale, scaled));
}
