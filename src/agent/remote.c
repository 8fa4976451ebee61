#include "agent/remote.h"

#include "agent/errand.h"
#include "loop/child.h"
#include "loop/loop.h"
#include "store/checkpoint.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/say.h"

#include <string.h>

/* rclone itself gives up on a transfer that stalls. */
static const double SYNC_PERIOD_S = 300, UPLOAD_LIMIT_S = 24 * 3600, CHORE_LIMIT_S = 1800;

/* The manifest goes last, so that a copy that has one is whole. */
static const char UPLOAD[] =
    "rclone copy --exclude /manifest.json \"$1\" \"$2\" && rclone copy \"$1\" \"$2\"";
static const char SYNC[] = "rclone copy --local-no-check-updated --include "
                           "'/{journal,metrics,logs}/*.{jsonl,index,log}' \"$1\" \"$2\"";
static const char REMOVE[] = "rclone delete \"$2\"";

struct remote {
    char *dir, *target;
    json_t *env;
    json_t *secrets;
    remote_fn *fn;
    void *context;
    struct errand *upload, *chore;
    json_t *removals;
    struct watch *timer;
    bool sync_is_due, finished;
};

static void set_option(struct remote *remote, const char *option, const char *value, bool secret)
{
    AUTO_FREE char *name = xformat("RCLONE_%s", option);
    if (*value)
        json_object_set_new(remote->env, name, json_string(value));
    if (*value && secret)
        json_array_append_new(remote->secrets, json_string(value));
}

static void set_default(struct remote *remote, const char *option, const char *value)
{
    AUTO_FREE char *name = xformat("RCLONE_%s", option);
    if (!json_object_get(remote->env, name))
        set_option(remote, option, value, false);
}

static const char *set_s3(struct remote *remote, const json_t *storage)
{
    set_option(remote, "S3_ACCESS_KEY_ID", json_text_at(storage, "access_key"), true);
    set_option(remote, "S3_SECRET_ACCESS_KEY", json_text_at(storage, "secret_key"), true);
    set_option(remote, "S3_ENDPOINT", json_text_at(storage, "endpoint_url"), false);
    set_default(remote, "S3_ENV_AUTH", json_at(storage, "access_key") ? "false" : "true");
    set_default(remote, "S3_PROVIDER", json_at(storage, "endpoint_url") ? "Other" : "AWS");
    /* rclone 1.60 fails where this is set, and has an option of its own for it. */
    const char *authorities = getenv("AWS_CA_BUNDLE");
    set_default(remote, "CA_CERT", authorities ? authorities : "");
    json_object_del(remote->env, "AWS_CA_BUNDLE");
    return "s3";
}

/* The value of NAME in "NAME=VALUE;...". */
static char *setting_in(const char *settings, const char *name)
{
    AUTO_FREE char *all = xformat(";%s", settings);
    AUTO_FREE char *key = xformat(";%s=", name);
    const char *at = strstr(all, key);
    return at ? xformat("%.*s", (int)strcspn(at + strlen(key), ";"), at + strlen(key))
              : xstrdup("");
}

static const char *set_azure(struct remote *remote, const json_t *storage)
{
    const char *settings = json_text_at(storage, "connection_string");
    const char *url = json_text_at(storage, "account_url");
    const char *credential = json_text_at(storage, "credential");
    const char *host = strstr(url, "//") ? strstr(url, "//") + 2 : url;
    bool is_signature = strstr(credential, "sig=");
    AUTO_FREE char *endpoint = *url ? xstrdup(url) : setting_in(settings, "BlobEndpoint");
    AUTO_FREE char *account =
        *url ? xformat("%.*s", (int)strcspn(host, "."), host) : setting_in(settings, "AccountName");
    AUTO_FREE char *key =
        *url ? xstrdup(is_signature ? "" : credential) : setting_in(settings, "AccountKey");
    AUTO_FREE char *signature = is_signature ? xstrdup(credential + (*credential == '?'))
                                             : setting_in(settings, "SharedAccessSignature");
    if (*signature) {
        AUTO_FREE char *signed_url = xformat("%s?%s", endpoint, signature);
        set_option(remote, "AZUREBLOB_SAS_URL", signed_url, false);
        json_array_append_new(remote->secrets, json_string(signature));
    } else {
        set_option(remote, "AZUREBLOB_ACCOUNT", account, false);
        set_option(remote, "AZUREBLOB_ENDPOINT", endpoint, false);
        set_option(remote, "AZUREBLOB_KEY", key, true);
        set_default(remote, "AZUREBLOB_ENV_AUTH", *key ? "false" : "true");
    }
    return "azureblob";
}

static const char *set_gcs(struct remote *remote)
{
    set_default(remote, "GCS_ENV_AUTH", "true");
    set_default(remote, "GCS_BUCKET_POLICY_ONLY", "true");
    return "gcs";
}

/* The last line of what rclone said, without secrets. */
static char *complaint(const struct remote *remote, const char *output)
{
    const char *end = output + strlen(output);
    end -= end > output && end[-1] == '\n';
    const char *line = memrchr(output, '\n', (size_t)(end - output));
    line = line ? line + 1 : output;
    char *text = xformat("%.*s", (int)(end - line), line);
    JSON_EACH(secret, remote->secrets)
        for (char *at = text; (at = strstr(at, json_string_value(secret))); at++)
            memset(at, '*', json_string_length(secret));
    return text;
}

static struct errand *start(struct remote *remote, const char *script, const char *from,
                            const char *below, double limit_s, errand_fn *done)
{
    json_auto_t *argv =
        json_pack("[sssss s++]", "/bin/sh", "-c", script, "sh", from, remote->target, "/", below);
    return errand_start(argv, remote->env, limit_s, done, remote);
}

static void on_uploaded(void *context, int wait_status, const char *output)
{
    struct remote *remote = context;
    remote->upload = NULL;
    AUTO_FREE char *error = wait_status ? complaint(remote, output) : NULL;
    remote->fn(remote->context, json_pack("{ss so*}", "type", "uploaded", "error",
                                          error ? json_from_message(error) : NULL));
}

void remote_upload(struct remote *remote, int trial, const char *name)
{
    AUTO_FREE char *path = checkpoint_path(remote->dir, trial, name);
    AUTO_FREE char *below = xformat("checkpoints/%d/%s", trial, name);
    remote->upload = start(remote, UPLOAD, path, below, UPLOAD_LIMIT_S, on_uploaded);
}

static void next_chore(struct remote *remote);

static void on_chore(void *context, int wait_status, const char *output)
{
    struct remote *remote = context;
    remote->chore = NULL;
    AUTO_FREE char *error = complaint(remote, output);
    if (wait_status)
        say("cannot update %s: %s", remote->target, error);
    next_chore(remote);
    remote->fn(remote->context, NULL);
}

static void next_chore(struct remote *remote)
{
    const char *removal = json_string_value(json_array_get(remote->removals, 0));
    if (remote->chore || (!removal && !remote->sync_is_due))
        return;
    remote->chore = start(remote, removal ? REMOVE : SYNC, remote->dir, removal ? removal : "",
                          CHORE_LIMIT_S, on_chore);
    remote->sync_is_due &= removal != NULL;
    json_array_remove(remote->removals, 0);
}

void remote_remove(struct remote *remote, int trial, const char *name)
{
    if (!remote)
        return;
    json_array_append_new(remote->removals, json_sprintf("checkpoints/%d/%s", trial, name));
    next_chore(remote);
}

static void on_timer(void *context)
{
    struct remote *remote = context;
    remote->sync_is_due = true;
    watch_after(remote->timer, SYNC_PERIOD_S);
    next_chore(remote);
}

void remote_finish(struct remote *remote)
{
    if (!remote || remote->finished)
        return;
    remote->finished = true;
    errand_kill(remote->upload);
    on_timer(remote);
}

void remote_abandon(struct remote *remote)
{
    if (!remote)
        return;
    watch_stop(remote->timer);
    errand_kill(remote->upload);
}

struct remote *remote_create(const json_t *config, const char *dir, const char *run_id,
                             remote_fn *fn, void *context)
{
    const json_t *storage = json_at(config, "checkpoint_storage");
    struct remote *remote = xmalloc(sizeof *remote);
    *remote = (struct remote){.dir = xstrdup(dir),
                              .env = child_environment(),
                              .secrets = json_array(),
                              .fn = fn,
                              .context = context,
                              .removals = json_array(),
                              .timer = watch_timer(on_timer, remote)};
    set_default(remote, "RETRIES", "1");
    set_default(remote, "LOW_LEVEL_RETRIES", "3");
    const char *backend = json_text_is(storage, "type", "s3")    ? set_s3(remote, storage)
                          : json_text_is(storage, "type", "gcs") ? set_gcs(remote)
                                                                 : set_azure(remote, storage);
    remote->target = xformat(":%s:%s%s/%s%s%s", backend, json_text_at(storage, "bucket"),
                             json_text_at(storage, "container"), json_text_at(storage, "prefix"),
                             json_at(storage, "prefix") ? "/" : "", run_id);
    watch_after(remote->timer, SYNC_PERIOD_S);
    return remote;
}

bool remote_is_idle(const struct remote *remote)
{
    return !remote || (!remote->upload && !remote->chore);
}

void remote_destroy(struct remote *remote)
{
    if (!remote)
        return;
    watch_destroy(remote->timer);
    json_decref(remote->env);
    json_decref(remote->secrets);
    json_decref(remote->removals);
    free(remote->target);
    free(remote->dir);
    free(remote);
}
