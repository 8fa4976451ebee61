/* Short ways to read and write jansson values. The readers accept NULL and absent keys. */
#ifndef UTIL_JSON_H
#define UTIL_JSON_H

#include "util/error.h"

#include <jansson.h>
#include <stddef.h>
#include <stdint.h>

#define JSON_EACH(item, array)                                                                     \
    for (json_t *item##_all = (json_t *)(array), *item, **item##_once = &item; item##_once;        \
         item##_once = NULL)                                                                       \
        for (size_t item##_index = 0; (item = json_array_get(item##_all, item##_index));           \
             item##_index++)

/* The value at a dotted path such as "searcher.metric"; NULL if it is absent or null. */
json_t *json_at(const json_t *root, const char *path);

/* An absent or mistyped value reads as "", 0, false or NaN. */
const char *json_text_at(const json_t *root, const char *path);
int json_int_at(const json_t *root, const char *path);
int64_t json_int64_at(const json_t *root, const char *path);
bool json_true_at(const json_t *root, const char *path);
double json_double_at(const json_t *root, const char *path);

bool json_text_is(const json_t *root, const char *path, const char *text);

/* JSON has no NaN or infinities: they are the strings "NaN", "Infinity" and "-Infinity". */
json_t *json_from_double(double value);
double json_to_double(const json_t *value);

/* A string from bytes that may not be UTF-8, such as a message cut short: then, bytes past ASCII
 * become '?'. */
json_t *json_from_message(const char *text);

/* Compact text in which each real has the fewest digits that read back the same, so that 0.1 is
 * not shown as 0.10000000000000001. `flags` are jansson's. The caller frees it; NULL on failure. */
char *json_to_text(const json_t *value, size_t flags);

#endif
