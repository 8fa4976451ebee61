/* Read-only access to hyperparameters and the config. A dettrain_value is a json_t. */
#include "client/client.h"

#include "util/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const struct dettrain_value *as_value(const json_t *json)
{
    return json_is_null(json) ? NULL : (const struct dettrain_value *)json;
}

const struct dettrain_value *dettrain_hparams(const struct dettrain *run)
{
    return as_value(json_at(run->welcome, "hparams"));
}

const struct dettrain_value *dettrain_data(const struct dettrain *run)
{
    return as_value(json_at(run->welcome, "config.data"));
}

const struct dettrain_value *dettrain_config(const struct dettrain *run)
{
    return as_value(json_at(run->welcome, "config"));
}

const struct dettrain_value *dettrain_get(const struct dettrain_value *root, const char *path)
{
    const json_t *at = (const json_t *)root;
    while (at && *path) {
        size_t length = strcspn(path, ".");
        if (json_is_array(at) && length > 0 && strspn(path, "0123456789") == length)
            at = json_array_get(at, strtoul(path, NULL, 10));
        else
            at = json_object_getn(at, path, length);
        path += length + (path[length] == '.');
    }
    return as_value(at);
}

static const json_t *find(const struct dettrain_value *root, const char *path)
{
    return (const json_t *)dettrain_get(root, path);
}

static int absent_or_mistyped(const json_t *value, const char *path, const char *wanted)
{
    if (!value)
        return 0;
    char *text = json_to_text(value, 0);
    dettrain_set_error("%s must be %s, not %.200s", *path ? path : "the value", wanted,
                       text ? text : "that");
    free(text);
    return -1;
}

int dettrain_get_int(const struct dettrain_value *root, const char *path, int64_t *out)
{
    const json_t *value = find(root, path);
    double real = json_real_value(value);
    if (json_is_integer(value))
        *out = json_integer_value(value);
    else if (json_is_real(value) && real == trunc(real) && fabs(real) <= 0x1p53)
        *out = (int64_t)real;
    else
        return absent_or_mistyped(value, path, "a whole number");
    return 1;
}

int dettrain_get_double(const struct dettrain_value *root, const char *path, double *out)
{
    const json_t *value = find(root, path);
    if (!json_is_number(value))
        return absent_or_mistyped(value, path, "a number");
    *out = json_number_value(value);
    return 1;
}

int dettrain_get_bool(const struct dettrain_value *root, const char *path, bool *out)
{
    const json_t *value = find(root, path);
    if (!json_is_boolean(value))
        return absent_or_mistyped(value, path, "true or false");
    *out = json_is_true(value);
    return 1;
}

int dettrain_get_string(const struct dettrain_value *root, const char *path, const char **out)
{
    const json_t *value = find(root, path);
    if (!json_is_string(value))
        return absent_or_mistyped(value, path, "text");
    *out = json_string_value(value);
    return 1;
}

int dettrain_get_length(const struct dettrain_value *root, const char *path, size_t *out)
{
    const json_t *value = find(root, path);
    if (!json_is_array(value))
        return absent_or_mistyped(value, path, "a list");
    *out = json_array_size(value);
    return 1;
}

char *dettrain_to_json(const struct dettrain_value *value)
{
    char *text = json_to_text(value ? (const json_t *)value : json_null(), 0);
    if (!text)
        dettrain_set_error("out of memory");
    return text;
}
