/* Blocking file operations that are safe on NFS and Lustre. Failures leave errno set. */
#ifndef UTIL_FILE_H
#define UTIL_FILE_H

#include "util/error.h"

#include <stddef.h>

/* The whole file, with a NUL after it; `size` may be NULL. More than `limit` bytes is EFBIG. */
char *file_read(const char *path, size_t limit, size_t *size, struct error *err);

/* The same, for a file that we trust: it must be ours, and not a link. */
char *file_read_own(const char *path, size_t limit, size_t *size, struct error *err);

/* Finishes short writes, and waits where `fd` is non-blocking. */
int file_write_all(int fd, const void *data, size_t size);

enum {
    FILE_DURABLE = 1,   /* sync the data, then the directory */
    FILE_EXCLUSIVE = 2, /* fail with EEXIST if `path` exists: exactly one of many callers wins */
};

/* Makes `path` appear with all of its content or not at all, readable by its owner alone. */
int file_publish(const char *path, const void *data, size_t size, int flags, struct error *err);

/* Durable, and with the original's mode and times. */
int file_copy(const char *from, const char *to, struct error *err);

/* Makes the directory and its missing parents. */
int file_make_dirs(const char *path, struct error *err);

/* Syncs the directory that holds `path`. */
int file_sync_parent(const char *path, struct error *err);

/* Makes an NFS client forget what it has cached about the names beside `path`. */
void file_refresh_parent(const char *path);

/* Does not follow links. A missing tree is no error. */
int file_remove_tree(const char *path, struct error *err);

#endif
