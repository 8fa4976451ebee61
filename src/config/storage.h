/* The keys of checkpoint_storage that say where, and the searcher's source. */
#ifndef CONFIG_STORAGE_H
#define CONFIG_STORAGE_H

#include "config/field.h"

/* For keys that hold one credential. */
json_t *storage_conceal(const json_t *value);

/* Checks these keys against each other. */
int storage_check(const struct field *root, const json_t *config, struct error *err);

/* The directory of shared_fs or directory, or NULL. The caller frees it. */
char *storage_directory(const json_t *config);

bool storage_is_remote(const json_t *config);

#endif
