#include "config/storage.h"

#include "config/words.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

static const struct {
    const char *type, *required, *keys;
} TYPES[] = {
    {"", NULL, ""},
    {"shared_fs", "host_path", "host_path storage_path"},
    {"directory", "container_path", "container_path"},
    {"s3", "bucket", "bucket prefix access_key secret_key endpoint_url"},
    {"gcs", "bucket", "bucket prefix"},
    {"azure", "container", "container prefix connection_string account_url credential"},
};

json_t *storage_conceal(const json_t *value)
{
    (void)value;
    return json_string("<hidden>");
}

static int refuse(const struct field *map, const char *key, const char *why, const char *what,
                  struct error *err)
{
    struct field field = field_member(map, key);
    field_refuse(field_is_set(&field) ? &field : map, err, "%s%s", why, what);
    return -1;
}

static int check_place(const struct field *map, const json_t *storage, struct error *err)
{
    const char *type = json_text_at(storage, "type");
    size_t row = 0;
    while (strcmp(TYPES[row].type, type) != 0)
        row++;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)storage, key, value)
        if (json_is_string(value) && strcmp(key, "type") != 0 && !words_have(TYPES[row].keys, key))
            return refuse(map, key,
                          *type ? "does not go with the type " : "needs checkpoint_storage.type",
                          type, err);
    if (TYPES[row].required && !json_at(storage, TYPES[row].required))
        return refuse(map, TYPES[row].required, "needs ", TYPES[row].required, err);
    if (!json_at(storage, "access_key") != !json_at(storage, "secret_key"))
        return refuse(map, "access_key", "needs both access_key and secret_key, or neither", "",
                      err);
    if (strcmp(type, "azure") == 0 &&
        !json_at(storage, "connection_string") == !json_at(storage, "account_url"))
        return refuse(map, "account_url", "needs exactly one of connection_string and account_url",
                      "", err);
    AUTO_FREE char *prefix = xformat("/%s/", json_text_at(storage, "prefix"));
    return strstr(prefix, "/../") ? refuse(map, "prefix", "must not contain ..", "", err) : 0;
}

int storage_check(const struct field *root, const json_t *config, struct error *err)
{
    struct field storage = field_member(root, "checkpoint_storage");
    struct field searcher = field_member(root, "searcher");
    if (json_at(config, "searcher.source_trial_id") && !json_at(config, "searcher.source_run"))
        return refuse(&searcher, "source_trial_id",
                      "needs searcher.source_run, the directory of the run that has the trial", "",
                      err);
    return check_place(&storage, json_at(config, "checkpoint_storage"), err);
}

char *storage_directory(const json_t *config)
{
    const json_t *storage = json_at(config, "checkpoint_storage");
    const char *below = json_text_at(storage, "storage_path");
    if (json_text_is(storage, "type", "directory"))
        return xstrdup(json_text_at(storage, "container_path"));
    if (!json_text_is(storage, "type", "shared_fs"))
        return NULL;
    return *below == '/' ? xstrdup(below)
                         : xformat("%s/%s", json_text_at(storage, "host_path"), below);
}

bool storage_is_remote(const json_t *config)
{
    return words_have("s3 gcs azure", json_text_at(config, "checkpoint_storage.type"));
}
