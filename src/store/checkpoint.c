#include "store/checkpoint.h"

#include "format/checksum.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>

/* Small enough to stay in cache between reading and hashing. */
enum { BLOCK_BYTES = 256 << 10, MANIFEST_BYTES_MAX = 256 << 20 };

static const char DRAFT_SUFFIX[] = ".draft";
static const char MANIFEST[] = "manifest.json";

char *checkpoint_path(const char *dir, int trial, const char *name)
{
    return xformat("%s/checkpoints/%d/%s", dir, trial, name);
}

char *checkpoint_draft_path(const char *path)
{
    return xformat("%s%s", path, DRAFT_SUFFIX);
}

static char *manifest_path(const char *path)
{
    return xformat("%s/%s", path, MANIFEST);
}

/* Returns the file's size. */
static int64_t hash_file(int fd, checksum_text sum)
{
    AUTO_FREE char *block = xmalloc(BLOCK_BYTES);
    AUTO_FREE struct checksum *checksum = checksum_create();
    if (!checksum)
        return -1;
    int64_t size = 0;
    ssize_t got;
    for (; (got = TEMP_FAILURE_RETRY(read(fd, block, BLOCK_BYTES))) > 0; size += got)
        checksum_add(checksum, block, (size_t)got);
    checksum_take_text(checksum, sum);
    return got < 0 ? -1 : size;
}

static int seal_entry(const FTSENT *found, const char *name, json_t *files, struct error *err)
{
    if (found->fts_info == FTS_D)
        return 0;
    errno = found->fts_errno;
    if (errno)
        return error_sys(err, "cannot read %s", found->fts_path);
    if (found->fts_info != FTS_F && found->fts_info != FTS_DP)
        return error_set(err, "%s is not a plain file", found->fts_path);
    if (strcmp(name, MANIFEST) == 0)
        return error_set(err, "%s has a name that dettrain needs", found->fts_path);
    AUTO_CLOSE int fd = open(found->fts_path, O_RDONLY | O_CLOEXEC);
    /* Some file systems cannot sync a directory, and need not. */
    if (fd < 0 || (fsync(fd) < 0 && errno != EINVAL))
        return error_sys(err, "cannot write %s", found->fts_path);
    if (!files || found->fts_info != FTS_F)
        return 0;
    checksum_text sum;
    int64_t size = hash_file(fd, sum);
    if (size < 0)
        return error_sys(err, "cannot read %s", found->fts_path);
    json_t *entry = json_pack("{ss sI ss}", "name", name, "bytes", (json_int_t)size, "xxh3", sum);
    if (json_array_append_new(files, entry) < 0)
        return error_set(err, "the name of %s is not UTF-8", found->fts_path);
    return 0;
}

int checkpoint_seal_directory(const char *path, json_t *files, struct error *err)
{
    AUTO_FREE char *draft = checkpoint_draft_path(path);
    AUTO_FREE char *inside = manifest_path(draft);
    file_refresh_parent(inside);
    FTS *tree = fts_open((char *[]){draft, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!tree)
        return error_sys(err, "cannot read %s", draft);
    int result = 0;
    for (const FTSENT *found; result == 0 && (found = fts_read(tree));)
        result = seal_entry(found, found->fts_level ? found->fts_path + strlen(draft) + 1 : "",
                            files, err);
    fts_close(tree);
    if (result == 0 && files && json_array_size(files) == 0)
        return error_set(err, "the trial wrote no file into %s", draft);
    return result;
}

static bool has_files(const char *dir, const json_t *files, struct error *err)
{
    JSON_EACH(entry, files) {
        AUTO_FREE char *file = xformat("%s/%s", dir, json_text_at(entry, "name"));
        /* Unlike stat, open gets past an NFS client's cached attributes. */
        AUTO_CLOSE int fd = open(file, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || lseek(fd, 0, SEEK_END) != json_int64_at(entry, "bytes")) {
            error_set(err, "%s is missing or has changed", file);
            return false;
        }
    }
    return true;
}

bool checkpoint_has_files(const char *path, const json_t *files)
{
    AUTO_FREE char *draft = checkpoint_draft_path(path);
    return has_files(draft, files, NULL) || has_files(path, files, NULL);
}

int checkpoint_commit(const char *path, const json_t *contents, struct error *err)
{
    json_auto_t *manifest = json_pack("{si}", "format", RUNDIR_FORMAT);
    json_object_update(manifest, (json_t *)contents);
    AUTO_FREE char *text = json_to_text(manifest, JSON_INDENT(1));
    xappend(&text, "\n");
    AUTO_FREE char *draft = checkpoint_draft_path(path);
    AUTO_FREE char *file = manifest_path(draft);
    AUTO_FREE char *index = xformat("%s/%s", draft, CHECKPOINT_INDEX);
    AUTO_FREE char *committed = manifest_path(path);
    AUTO_FREE char *trial_dir = xstrdup(path);
    *strrchr(trial_dir, '/') = '\0';
    file_refresh_parent(path);
    if (access(committed, F_OK) < 0) {
        file_refresh_parent(file);
        unlink(index);
        if (file_make_dirs(draft, err) < 0 || !has_files(draft, json_at(contents, "files"), err) ||
            file_publish(file, text, strlen(text), FILE_DURABLE, err) < 0)
            return -1;
        if (rename(draft, path) < 0)
            return error_sys(err, "cannot commit %s", path);
    }
    return file_sync_parent(path, err) < 0 ? -1 : file_sync_parent(trial_dir, err);
}

static int damaged(struct error *err, const char *file, const char *how)
{
    errno = EBADMSG;
    return error_set(err, "%s %s", file, how);
}

static bool is_sound(const json_t *manifest)
{
    JSON_EACH(entry, json_at(manifest, "files")) {
        AUTO_FREE char *bounded = xformat("/%s/", json_text_at(entry, "name"));
        if (strstr(bounded, "//") || strstr(bounded, "/../"))
            return false;
    }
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

static int verify_entry(const char *path, const json_t *entry, struct error *err)
{
    AUTO_FREE char *file = xformat("%s/%s", path, json_text_at(entry, "name"));
    checksum_text sum;
    AUTO_CLOSE int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return damaged(err, file, "is missing");
    int64_t size = fd < 0 ? -1 : hash_file(fd, sum);
    if (size < 0)
        return error_sys(err, "cannot read %s", file);
    if (size != json_int64_at(entry, "bytes"))
        return damaged(err, file, "has the wrong size");
    if (!json_text_is(entry, "xxh3", sum))
        return damaged(err, file, "does not match its checksum");
    return 0;
}

int checkpoint_verify_some(const char *path, const json_t *manifest, int first, int count, int size,
                           struct error *err)
{
    JSON_EACH(entry, json_at(manifest, "files")) {
        int rank = abs(json_int_at(entry, "rank") % size);
        if (rank >= first && rank < first + count && verify_entry(path, entry, err) < 0)
            return -1;
    }
    return 0;
}

int checkpoint_verify(const char *path, struct error *err)
{
    json_auto_t *manifest = checkpoint_read_manifest(path, err);
    return manifest ? checkpoint_verify_some(path, manifest, 0, 1, 1, err) : -1;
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
        for (char *slash; (slash = strrchr(part, '/')) > part + strlen(path); rmdir(part))
            *slash = '\0';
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
