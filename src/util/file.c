#include "util/file.h"

#include "util/alloc.h"

#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

static char *read_opened(int fd, const char *path, size_t limit, size_t *size, struct error *err)
{
    size_t capacity = 4096;
    size_t used = 0;
    char *data = xmalloc(capacity);
    while (fd >= 0) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, data + used, capacity - used - 1));
        if (got < 0)
            break;
        if (got == 0) {
            data[used] = '\0';
            if (size)
                *size = used;
            return data;
        }
        used += (size_t)got;
        if (used > limit) {
            errno = EFBIG;
            break;
        }
        if (used + 1 == capacity)
            data = xreallocarray(data, capacity *= 2, 1);
    }
    error_sys(err, "cannot read %s", path);
    release_memory(&data);
    return NULL;
}

char *file_read(const char *path, size_t limit, size_t *size, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return read_opened(fd, path, limit, size, err);
}

char *file_read_own(const char *path, size_t limit, size_t *size, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    struct stat status;
    if (fd >= 0 && (fstat(fd, &status) < 0 || status.st_uid != geteuid())) {
        errno = EPERM;
        error_set(err, "%s belongs to another user", path);
        return NULL;
    }
    return read_opened(fd, path, limit, size, err);
}

int file_write_all(int fd, const void *data, size_t size)
{
    for (const char *at = data; size > 0;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, at, size));
        if (written >= 0) {
            at += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else {
            return -1;
        }
    }
    return 0;
}

static int link_exclusively(const char *draft, const char *path)
{
    if (link(draft, path) == 0)
        return 0;
    /* Over NFS a repeated request can report failure for a link that was made. */
    int cause = errno;
    struct stat status;
    if (stat(draft, &status) == 0 && status.st_nlink == 2)
        return 0;
    errno = cause;
    return -1;
}

int file_publish(const char *path, const void *data, size_t size, int flags, struct error *err)
{
    AUTO_FREE char *draft = xformat("%s.draft-XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return error_sys(err, "cannot write %s", path);
    bool failed = file_write_all(fd, data, size) < 0 || ((flags & FILE_DURABLE) && fsync(fd) < 0);
    failed |= close(fd) < 0;
    if (!failed)
        failed = (flags & FILE_EXCLUSIVE ? link_exclusively(draft, path) : rename(draft, path)) < 0;

    int cause = errno;
    if (failed || (flags & FILE_EXCLUSIVE))
        unlink(draft);
    errno = cause;
    if (failed)
        return error_sys(err, "cannot write %s", path);
    return flags & FILE_DURABLE ? file_sync_parent(path, err) : 0;
}

int file_copy(const char *from, const char *to, struct error *err)
{
    AUTO_CLOSE int in = open(from, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (in < 0 || fstat(in, &status) < 0)
        return error_sys(err, "cannot read %s", from);
    AUTO_CLOSE int out = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, status.st_mode & 0777);
    ssize_t sent = out < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(out, in, NULL, 1 << 30);
    if (sent == 0 && futimens(out, (struct timespec[]){status.st_atim, status.st_mtim}) == 0 &&
        fsync(out) == 0)
        return file_sync_parent(to, err);
    error_sys(err, "cannot copy %s to %s", from, to);
    unlink(to);
    return -1;
}

int file_make_dirs(const char *path, struct error *err)
{
    int result = mkdir(path, 0777);
    if (result < 0 && errno == ENOENT) {
        AUTO_FREE char *copy = xstrdup(path);
        const char *parent = dirname(copy);
        if (strcmp(parent, path) != 0 && file_make_dirs(parent, err) < 0)
            return -1;
        result = mkdir(path, 0777);
    }
    return result == 0 || errno == EEXIST ? 0 : error_sys(err, "cannot create %s", path);
}

static int open_parent(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    return open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int file_sync_parent(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open_parent(path);
    /* EINVAL: the file system has no way to sync a directory. */
    if (fd < 0 || (fsync(fd) < 0 && errno != EINVAL))
        return error_sys(err, "cannot sync the directory of %s", path);
    return 0;
}

void file_refresh_parent(const char *path)
{
    /* Opening a directory makes the client ask the server whether it has changed. */
    int fd = open_parent(path);
    release_descriptor(&fd);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

int file_remove_tree(const char *path, struct error *err)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS) < 0 && errno != ENOENT)
        return error_sys(err, "cannot remove %s", path);
    return 0;
}
