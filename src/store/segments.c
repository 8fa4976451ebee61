#include "store/segments.h"

#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>

char *segment_path(const char *dir, int segment)
{
    return xformat("%s/journal/%06d.jsonl", dir, segment);
}

static int list_files(const char *dir, struct error *err)
{
    AUTO_FREE char *path = xformat("%s/journal", dir);
    DIR *listing = opendir(path);
    if (!listing && errno == ENOENT)
        return error_set(err, "%s is not a run directory", dir);
    if (!listing)
        return error_sys(err, "cannot read %s", path);
    int newest = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char *suffix;
        long number = strtol(entry->d_name, &suffix, 10);
        if (number > newest && number < INT32_MAX && strcmp(suffix, ".jsonl") == 0)
            newest = (int)number;
    }
    closedir(listing);
    return newest;
}

static int has_file(const char *dir, int segment, struct error *err)
{
    AUTO_FREE char *path = segment_path(dir, segment);
    file_refresh_parent(path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? 1 : errno == ENOENT ? 0 : error_sys(err, "cannot read %s", path);
}

static FILE *read_file(const char *dir, int segment, struct error *err)
{
    AUTO_FREE char *path = segment_path(dir, segment);
    FILE *file = fopen(path, "re");
    if (!file)
        error_sys(err, "cannot read %s", path);
    return file;
}

static int create_file(const char *dir, int segment, const char *text, size_t size,
                       struct error *err)
{
    AUTO_FREE char *path = segment_path(dir, segment);
    if (file_publish(path, text, size, FILE_DURABLE | FILE_EXCLUSIVE, err) < 0)
        return -1;
    int fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    return fd < 0 ? error_sys(err, "cannot write %s", path) : fd;
}

static int append_to_file(int fd, const char *text, size_t size)
{
    return file_write_all(fd, text, size) < 0 ? -1 : fdatasync(fd);
}

static void close_file(int fd)
{
    release_descriptor(&fd);
}

const struct segment_store SEGMENT_FILES = {
    .list = list_files,
    .exists = has_file,
    .read = read_file,
    .create = create_file,
    .append = append_to_file,
    .close = close_file,
    .time_s = clock_wall_s,
};
