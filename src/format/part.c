#include "format/part.h"

#include "format/checksum.h"
#include "format/text.h"
#include "util/alloc.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>

enum { BLOCK_BYTES = 8 << 20, DIRECT_BYTES_MIN = 1 << 20 };

struct part_writer {
    char *path;
    struct part_name name;
    int rank;
    int fd;
    int cause; /* the errno of the first failure */
    size_t size, added;
    struct checksum *checksum;
    char *block;
    size_t filled;
};

struct part_name part_name(enum part_kind kind, int rank)
{
    struct part_name name;
    snprintf(name.text, sizeof name.text, "%s-%d.safetensors", kind == PART_OWN ? "rank" : "shared",
             rank);
    return name;
}

char *part_list_names(const struct dettrain_tensor *tensors, size_t count)
{
    struct text list = {0};
    text_add(&list, "[");
    for (size_t i = 0; i < count; i++) {
        text_add(&list, i ? "," : "");
        text_add_quoted(&list, tensors[i].name);
    }
    text_add(&list, "]");
    if (!list.failed)
        return list.bytes;
    free(list.bytes);
    return NULL;
}

static void destroy(struct part_writer *writer)
{
    release_descriptor(&writer->fd);
    free(writer->checksum);
    free(writer->block);
    free(writer->path);
    free(writer);
}

struct part_writer *part_writer_open(const char *dir, enum part_kind kind, int rank, size_t size,
                                     struct error *err)
{
    struct part_name name = part_name(kind, rank);
    struct part_writer *writer = malloc(sizeof *writer);
    char *path;
    if (!writer || asprintf(&path, "%s/%s", dir, name.text) < 0) {
        free(writer);
        error_set(err, "out of memory");
        return NULL;
    }
    size_t block_size = MIN(roundup(size + 1, PART_ALIGNMENT), BLOCK_BYTES);
    *writer = (struct part_writer){.path = path,
                                   .name = name,
                                   .rank = rank,
                                   .fd = -1,
                                   .size = size,
                                   .checksum = checksum_create(),
                                   .block = aligned_alloc(PART_ALIGNMENT, block_size)};
    if (writer->checksum && writer->block)
        writer->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (writer->fd < 0) {
        error_sys(err, "cannot write %s", path);
        destroy(writer);
        return NULL;
    }
    if (size >= DIRECT_BYTES_MIN)
        fcntl(writer->fd, F_SETFL, O_DIRECT);
    return writer;
}

static void put(struct part_writer *writer, const char *bytes, size_t size)
{
    checksum_add(writer->checksum, bytes, size);
    while (size && !writer->cause) {
        ssize_t done = TEMP_FAILURE_RETRY(write(writer->fd, bytes, size));
        int cause = errno;
        if (done > 0) {
            bytes += done;
            size -= (size_t)done;
        } else if (done == 0 || (cause != EINVAL && cause != EFAULT) ||
                   !(fcntl(writer->fd, F_GETFL) & O_DIRECT) || fcntl(writer->fd, F_SETFL, 0) < 0) {
            /* Not merely a file system that refuses this write as a direct one. */
            writer->cause = done ? cause : EIO;
        }
    }
}

int part_writer_add(struct part_writer *writer, const void *bytes, size_t size)
{
    if (size > writer->size - writer->added)
        writer->cause = EFBIG;
    for (const char *at = bytes; size && !writer->cause;) {
        size_t taken = MIN(size, BLOCK_BYTES - writer->filled);
        if (!writer->filled && taken >= DIRECT_BYTES_MIN && (uintptr_t)at % PART_ALIGNMENT == 0) {
            taken -= taken % PART_ALIGNMENT;
            put(writer, at, taken);
        } else {
            memcpy(writer->block + writer->filled, at, taken);
            writer->filled = (writer->filled + taken) % BLOCK_BYTES;
            if (!writer->filled)
                put(writer, writer->block, BLOCK_BYTES);
        }
        writer->added += taken;
        at += taken;
        size -= taken;
    }
    return writer->cause ? -1 : 0;
}

json_t *part_writer_close(struct part_writer *writer, struct error *err)
{
    size_t aligned = writer->filled - writer->filled % PART_ALIGNMENT;
    put(writer, writer->block, aligned);
    fcntl(writer->fd, F_SETFL, 0);
    put(writer, writer->block + aligned, writer->filled - aligned);
    if (!writer->cause && fsync(writer->fd) < 0)
        writer->cause = errno;

    json_t *entry = NULL;
    if (!writer->cause && writer->added == writer->size) {
        checksum_text sum;
        checksum_take_text(writer->checksum, sum);
        entry = json_pack("{si ss sI ss}", "rank", writer->rank, "name", writer->name.text, "bytes",
                          (json_int_t)writer->size, "xxh3", sum);
        writer->cause = entry ? 0 : ENOMEM;
    }
    if (!entry)
        unlink(writer->path);
    errno = writer->cause;
    if (writer->cause)
        error_sys(err, "cannot write %s", writer->path);
    destroy(writer);
    return entry;
}
