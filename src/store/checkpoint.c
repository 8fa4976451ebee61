#include "store/checkpoint.h"

#include "store/rundir.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

/* Small enough to stay in cache between reading, hashing and writing. */
enum { BLOCK_BYTES = 512 << 10, MANIFEST_BYTES_MAX = 256 << 20 };

static const char DRAFT_SUFFIX[] = ".draft";

typedef char checksum_text[sizeof "0123456789abcdef"];

char *checkpoint_path(const char *dir, int trial, const char *name)
{
    return xformat("%s/checkpoints/%d/%s", dir, trial, name);
}

static char *manifest_path(const char *path)
{
    return xformat("%s/manifest.json", path);
}

/* Hashes the first `size` bytes of `from`, copying them unless `to` is -1. Too few is EBADMSG. */
static int pass_through(int from, size_t size, int to, checksum_text sum)
{
    AUTO_FREE char *block = xmalloc(BLOCK_BYTES);
    XXH3_state_t *hash = XXH3_createState();
    XXH3_64bits_reset(hash);
    size_t done = 0;
    while (done < size) {
        size_t wanted = size - done < BLOCK_BYTES ? size - done : BLOCK_BYTES;
        ssize_t got = TEMP_FAILURE_RETRY(pread(from, block, wanted, (off_t)done));
        if (got == 0)
            errno = EBADMSG;
        if (got <= 0 || (to >= 0 && file_write_all(to, block, (size_t)got) < 0))
            break;
        XXH3_64bits_update(hash, block, (size_t)got);
        done += (size_t)got;
    }
    snprintf(sum, sizeof(checksum_text), "%016" PRIx64, (uint64_t)XXH3_64bits_digest(hash));
    XXH3_freeState(hash);
    return done == size ? 0 : -1;
}

json_t *checkpoint_write_part(const char *path, int rank, int fd, size_t size, struct error *err)
{
    AUTO_FREE char *draft = xformat("%s%s", path, DRAFT_SUFFIX);
    AUTO_FREE char *name = xformat("rank-%d.safetensors", rank);
    AUTO_FREE char *file = xformat("%s/%s", draft, name);
    if (file_make_dirs(draft, err) < 0)
        return NULL;
    checksum_text sum;
    AUTO_CLOSE int out = open(file, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (out < 0 || pass_through(fd, size, out, sum) < 0 || fsync(out) < 0) {
        error_sys(err, "cannot write %s", file);
        unlink(file);
        return NULL;
    }
    return json_pack("{si ss sI ss}", "rank", rank, "name", name, "bytes", (json_int_t)size, "xxh3",
                     sum);
}

int checkpoint_commit(const char *path, const json_t *contents, struct error *err)
{
    json_auto_t *manifest = json_pack("{si}", "format", RUNDIR_FORMAT);
    json_object_update(manifest, (json_t *)contents);
    AUTO_FREE char *text = json_to_text(manifest, JSON_INDENT(1));
    xappend(&text, "\n");
    AUTO_FREE char *draft = xformat("%s%s", path, DRAFT_SUFFIX);
    AUTO_FREE char *file = manifest_path(draft);
    AUTO_FREE char *trial_dir = xstrdup(path);
    *strrchr(trial_dir, '/') = '\0';
    if (file_make_dirs(draft, err) < 0 ||
        file_publish(file, text, strlen(text), FILE_DURABLE, err) < 0)
        return -1;
    if (rename(draft, path) < 0)
        return error_sys(err, "cannot commit %s", path);
    return file_sync_parent(path, err) < 0 ? -1 : file_sync_parent(trial_dir, err);
}

static int damaged(struct error *err, const char *file, const char *how)
{
    errno = EBADMSG;
    return error_set(err, "%s %s", file, how);
}

static bool is_sound(const json_t *manifest)
{
    JSON_EACH(entry, json_at(manifest, "files"))
        if (!*json_text_at(entry, "name") || strchr(json_text_at(entry, "name"), '/'))
            return false;
    return json_is_array(json_at(manifest, "files"));
}

json_t *checkpoint_read_manifest(const char *path, struct error *err)
{
    AUTO_FREE char *file = manifest_path(path);
    file_refresh_parent(path);
    file_refresh_parent(file);
    AUTO_FREE char *text = file_read(file, MANIFEST_BYTES_MAX, NULL, err);
    if (!text) {
        if (errno == ENOENT)
            damaged(err, file, "is missing");
        return NULL;
    }
    json_t *manifest = json_loads(text, 0, NULL);
    if (is_sound(manifest))
        return manifest;
    json_decref(manifest);
    damaged(err, file, "is malformed");
    return NULL;
}

static int open_entry(const char *path, const json_t *entry, struct error *err)
{
    AUTO_FREE char *file = xformat("%s/%s", path, json_text_at(entry, "name"));
    int64_t size = json_int64_at(entry, "bytes");
    checksum_text sum;
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? damaged(err, file, "is missing")
                               : error_sys(err, "cannot read %s", file);
    if (lseek(fd, 0, SEEK_END) != size)
        damaged(err, file, "has the wrong size");
    else if (pass_through(fd, (size_t)size, -1, sum) < 0)
        error_sys(err, "cannot read %s", file);
    else if (!json_text_is(entry, "xxh3", sum))
        damaged(err, file, "does not match its checksum");
    else
        return fd;
    release_descriptor(&fd);
    return -1;
}

int checkpoint_open_part(const char *path, const json_t *manifest, int rank, int *fd,
                         struct error *err)
{
    *fd = -1;
    JSON_EACH(entry, json_at(manifest, "files"))
        if (json_int_at(entry, "rank") == rank)
            return (*fd = open_entry(path, entry, err)) < 0 ? -1 : 0;
    return 0;
}

int checkpoint_verify(const char *path, struct error *err)
{
    json_auto_t *manifest = checkpoint_read_manifest(path, err);
    JSON_EACH(entry, json_at(manifest, "files")) {
        AUTO_CLOSE int fd = open_entry(path, entry, err);
        if (fd < 0)
            return -1;
    }
    return manifest ? 0 : -1;
}

int checkpoint_remove(const char *path, struct error *err)
{
    json_auto_t *manifest = checkpoint_read_manifest(path, err);
    if (!manifest)
        return errno == EBADMSG ? 0 : -1;
    AUTO_FREE char *file = manifest_path(path);
    if (unlink(file) < 0)
        return error_sys(err, "cannot remove %s", file);
    JSON_EACH(entry, json_at(manifest, "files")) {
        AUTO_FREE char *part = xformat("%s/%s", path, json_text_at(entry, "name"));
        unlink(part);
    }
    rmdir(path);
    return 0;
}

void checkpoint_sweep_drafts(const char *dir, int trial)
{
    AUTO_FREE char *parent = checkpoint_path(dir, trial, "");
    DIR *listing = opendir(parent);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *suffix = strrchr(entry->d_name, '.');
        AUTO_FREE char *path = xformat("%s%s", parent, entry->d_name);
        if (suffix && strcmp(suffix, DRAFT_SUFFIX) == 0)
            file_remove_tree(path, NULL);
    }
    closedir(listing);
}
