/* A place in a config that is being checked, and messages about it. */
#ifndef CONFIG_FIELD_H
#define CONFIG_FIELD_H

#include "util/error.h"

#include <jansson.h>
#include <stdint.h>

/* Borrows everything, its parent included. */
struct field {
    json_t *value;      /* NULL if absent */
    const json_t *node; /* NULL if absent, or if the config did not come from YAML */
    const struct field *parent;
    const char *key; /* NULL for the root, and for item `index` of a list */
    size_t index;
    bool secret; /* messages must not quote this value, nor any below it */
};

struct field field_member(const struct field *map, const char *key);
struct field field_item(const struct field *list, size_t index);

/* Neither absent nor null. */
bool field_is_set(const struct field *field);

/* A scalar as it was typed, so that 3.10 stays 3.10; NULL for anything else. */
const char *field_text(const struct field *field);

/* These two leave "FILE:LINE: PATH ..." in `err` and return NULL. The second says what the field
 * must be, and what it is instead. */
json_t *field_refuse(const struct field *field, struct error *err, const char *format, ...)
    PRINTF_LIKE(3, 4);
json_t *field_expect(const struct field *field, struct error *err, const char *format, ...)
    PRINTF_LIKE(3, 4);

/* Refuses a map with a key that is not among `words`. */
int field_check_keys(const struct field *map, const char *words, struct error *err);

/* The rest return the checked value as a new reference, or NULL. */

/* 1e5 counts as an integer. */
json_t *field_integer(const struct field *field, int64_t min, int64_t max, struct error *err);
json_t *field_real(const struct field *field, struct error *err);
json_t *field_choice(const struct field *field, const char *words, struct error *err);

/* Any value that JSON can carry. */
json_t *field_anything(const struct field *field, struct error *err);

#endif
