#include "store/stream.h"

#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *subdir, *suffix;
} KINDS[] = {[STREAM_METRICS] = {"metrics", ".jsonl"}, [STREAM_LOGS] = {"logs", ".log"}};

static const char INDEX_SUFFIX[] = ".index";

enum { INDEX_FIELDS = 7, CHUNK_BYTES_MAX = 1 << 30 };

struct stream_writer {
    char *data_path, *index_path;
    int data_fd, index_fd;
    int64_t data_size, index_size;
    bool unsynced, named_durably;
};

struct stream_writer *stream_writer_create(const char *dir, enum stream_kind kind, int epoch,
                                           int agent)
{
    AUTO_FREE char *stem = xformat("%s/%s/%d-%d", dir, KINDS[kind].subdir, epoch, agent);
    struct stream_writer *writer = xmalloc(sizeof *writer);
    *writer = (struct stream_writer){.data_path = xformat("%s%s", stem, KINDS[kind].suffix),
                                     .index_path = xformat("%s%s", stem, INDEX_SUFFIX),
                                     .data_fd = -1,
                                     .index_fd = -1};
    return writer;
}

/* Writes at a known offset, so that the next call covers whatever a failed one left. */
static int write_at(int *fd, const char *path, int64_t offset, const void *data, size_t size,
                    struct error *err)
{
    if (*fd < 0)
        *fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (*fd < 0 || lseek(*fd, offset, SEEK_SET) < 0 || file_write_all(*fd, data, size) < 0)
        return error_sys(err, "cannot write %s", path);
    return 0;
}

int stream_append(struct stream_writer *writer, const struct stream_chunk *chunks, size_t count,
                  const void *data, struct error *err)
{
    AUTO_FREE char *index = NULL;
    size_t index_size;
    FILE *out = open_memstream(&index, &index_size);
    int64_t end = writer->data_size;
    for (const struct stream_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        const struct stream_source *source = &chunk->source;
        fprintf(out, "%d %d %d %d %" PRId64 " %" PRId64 " %" PRId64 "\n", source->trial,
                source->attempt, source->rank, source->fd, chunk->time_ms, end, chunk->size);
        end += chunk->size;
    }
    fclose(out);

    writer->unsynced = true;
    if (write_at(&writer->data_fd, writer->data_path, writer->data_size, data,
                 (size_t)(end - writer->data_size), err) < 0 ||
        write_at(&writer->index_fd, writer->index_path, writer->index_size, index, index_size, err))
        return -1;
    writer->data_size = end;
    writer->index_size += (int64_t)index_size;
    return 0;
}

int stream_sync(struct stream_writer *writer, struct error *err)
{
    if (!writer->unsynced || writer->index_fd < 0)
        return 0;
    if (fdatasync(writer->data_fd) < 0 || fdatasync(writer->index_fd) < 0)
        return error_sys(err, "cannot write %s", writer->data_path);
    if (!writer->named_durably && file_sync_parent(writer->data_path, err) < 0)
        return -1;
    writer->named_durably = true;
    writer->unsynced = false;
    return 0;
}

void stream_writer_destroy(struct stream_writer *writer)
{
    if (!writer)
        return;
    release_descriptor(&writer->data_fd);
    release_descriptor(&writer->index_fd);
    free(writer->data_path);
    free(writer->index_path);
    free(writer);
}

struct stream_file {
    char *stem;
    off_t index_read;
};

struct stream_reader {
    char *dir;
    enum stream_kind kind;
    struct stream_file *files;
    size_t file_count;
    json_t *known_names;
    int open_file, open_fd;
};

struct stream_reader *stream_reader_create(const char *dir, enum stream_kind kind)
{
    struct stream_reader *reader = xmalloc(sizeof *reader);
    *reader = (struct stream_reader){.dir = xformat("%s/%s", dir, KINDS[kind].subdir),
                                     .kind = kind,
                                     .known_names = json_object(),
                                     .open_fd = -1};
    return reader;
}

static int find_files(struct stream_reader *reader, struct error *err)
{
    DIR *listing = opendir(reader->dir);
    if (!listing)
        return errno == ENOENT ? 0 : error_sys(err, "cannot read %s", reader->dir);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        int stem_length = (int)strspn(name, "0123456789-");
        if (strcmp(name + stem_length, INDEX_SUFFIX) != 0 ||
            json_object_get(reader->known_names, name))
            continue;
        json_object_set_new(reader->known_names, name, json_true());
        reader->files = xgrow(reader->files, reader->file_count, sizeof *reader->files);
        reader->files[reader->file_count++] =
            (struct stream_file){.stem = xformat("%s/%.*s", reader->dir, stem_length, name)};
    }
    closedir(listing);
    return 0;
}

static bool parse_entry(const char *line, int file, struct stream_chunk *chunk)
{
    int64_t field[INDEX_FIELDS];
    for (int i = 0; i < INDEX_FIELDS; i++) {
        char *end;
        field[i] = strtoll(line, &end, 10);
        if (end == line || field[i] < 0)
            return false;
        line = end;
    }
    *chunk = (struct stream_chunk){{(int)field[0], (int)field[1], (int)field[2], (int)field[3]},
                                   .time_ms = field[4],
                                   .offset = field[5],
                                   .size = field[6],
                                   .file = file};
    return *line == '\n' && chunk->size <= CHUNK_BYTES_MAX;
}

static int read_index(struct stream_file *file, int number, struct stream_chunk **chunks,
                      size_t *count, struct error *err)
{
    AUTO_FREE char *path = xformat("%s%s", file->stem, INDEX_SUFFIX);
    FILE *index = fopen(path, "re");
    if (!index)
        return error_sys(err, "cannot read %s", path);
    fseeko(index, file->index_read, SEEK_SET);
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, index)) > 0 && line[size - 1] == '\n';) {
        file->index_read += size;
        struct stream_chunk chunk;
        if (parse_entry(line, number, &chunk)) {
            *chunks = xgrow(*chunks, *count, sizeof chunk);
            (*chunks)[(*count)++] = chunk;
        }
    }
    fclose(index);
    return 0;
}

struct stream_chunk *stream_poll(struct stream_reader *reader, size_t *count, struct error *err)
{
    *count = 0;
    struct stream_chunk *chunks = xgrow(NULL, 0, sizeof *chunks);
    int result = find_files(reader, err);
    for (size_t i = 0; result == 0 && i < reader->file_count; i++)
        result = read_index(&reader->files[i], (int)i, &chunks, count, err);
    /* Opening again makes an NFS client see what was appended. */
    release_descriptor(&reader->open_fd);
    reader->open_fd = -1;
    if (result == 0)
        return chunks;
    free(chunks);
    return NULL;
}

char *stream_read(struct stream_reader *reader, const struct stream_chunk *chunk, size_t *size,
                  struct error *err)
{
    const char *stem = reader->files[chunk->file].stem;
    if (reader->open_fd < 0 || reader->open_file != chunk->file) {
        AUTO_FREE char *path = xformat("%s%s", stem, KINDS[reader->kind].suffix);
        release_descriptor(&reader->open_fd);
        reader->open_fd = open(path, O_RDONLY | O_CLOEXEC);
        reader->open_file = chunk->file;
    }
    char *data = xmalloc((size_t)chunk->size + 1);
    ssize_t got =
        reader->open_fd < 0 ? -1 : pread(reader->open_fd, data, (size_t)chunk->size, chunk->offset);
    if (got < 0) {
        error_sys(err, "cannot read %s%s", stem, KINDS[reader->kind].suffix);
        free(data);
        return NULL;
    }
    data[got] = '\0';
    *size = (size_t)got;
    return data;
}

void stream_reader_destroy(struct stream_reader *reader)
{
    if (!reader)
        return;
    for (size_t i = 0; i < reader->file_count; i++)
        free(reader->files[i].stem);
    release_descriptor(&reader->open_fd);
    json_decref(reader->known_names);
    free(reader->files);
    free(reader->dir);
    free(reader);
}
