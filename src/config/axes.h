/* The hyperparameters that vary, as the axes of a space. An axis is {path: [NAME...], range}. */
#ifndef CONFIG_AXES_H
#define CONFIG_AXES_H

#include <jansson.h>
#include <stdint.h>

/* A new array, in sorted name order at every level. */
json_t *axes_list(const json_t *space);

json_t *axis_get(const json_t *axis, const json_t *values);

/* Takes `value`. */
void axis_set(const json_t *axis, json_t *values, json_t *value);

/* The number of values of a categorical; else 0. */
size_t axis_choices(const json_t *axis);

/* A value's place in [0, 1], evenly in the exponent for log; and back, as a new value. */
double axis_to_unit(const json_t *axis, const json_t *value);
json_t *axis_from_unit(const json_t *axis, double unit);

/* The points of a grid; 0 if the range has no count. */
int64_t axis_point_count(const json_t *axis);
json_t *axis_point(const json_t *axis, int64_t index);

/* A new value that is `factor` times as large, within the range. A categorical stays as it is. */
json_t *axis_scale(const json_t *axis, const json_t *value, double factor);

#endif
