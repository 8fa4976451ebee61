/* The table of keys. It drives checks, defaults, messages, secrecy and the comparison of configs;
 * a test holds dettrain.yaml(5) to it. */
#ifndef CONFIG_KEYS_H
#define CONFIG_KEYS_H

#include "config/field.h"

/* What a key may do between two starts of one run. */
enum key_change {
    KEY_FIXED, /* it decides what is computed */
    KEY_FREE,
    KEY_MAY_GROW,    /* a length */
    KEY_MAY_BE_LEFT, /* left unset, it keeps its earlier value */
};

struct key {
    const char *path; /* dotted; the maps on the way need no rows */

    /* Checks a field that is set, and returns its resolved form, which must pass the check too. */
    json_t *(*resolve)(const struct key *key, const struct field *field, struct error *err);

    const char *fallback; /* the default, as JSON; NULL leaves the key null */
    int64_t min, max;
    const char *choices; /* separated by spaces */
    enum key_change change;

    /* For a key that holds secrets: a new value that can be shown in place of the resolved one. */
    json_t *(*conceal)(const json_t *value);
};

/* Ends with an empty row. */
extern const struct key config_keys[];

const struct key *key_find(const char *path);
/* Whether `path` is, leads to, or lies within a key with secrets. */
bool key_may_be_secret(const char *path);

/* A new reference. */
json_t *key_default(const struct key *key);

/* Steals `value`, and makes the maps on the way. */
void key_store(const struct key *key, json_t *config, json_t *value);

/* Checks a whole config, and returns it with every key present and in its resolved form. */
json_t *keys_resolve(const struct field *root, struct error *err);

#endif
