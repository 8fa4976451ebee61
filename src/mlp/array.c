#include "array.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { NPY_HEADER_MAX = 4096, READ_BUFFER_BYTES = 1 << 17, FIRST_READ_BYTES = 1 << 20 };

static uint64_t decode(const uint8_t *bytes, size_t size, bool big_endian)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[big_endian ? i : size - 1 - i];
    return value;
}

double array_item(const struct array *array, size_t index)
{
    size_t size = array->item_bytes;
    uint64_t bits = decode(array->items + index * size, size, array->big_endian);
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    if (array->kind == 'f')
        return size == sizeof(float) ? narrow.value : wide.value;
    uint64_t sign = (uint64_t)1 << (8 * size - 1) % 64;
    return array->kind == 'i' ? (double)(int64_t)((bits ^ sign) - sign) : (double)bits;
}

static int check_stream(gzFile file)
{
    int code;
    gzerror(file, &code);
    if (code == Z_OK)
        return 0;
    return dettrain_set_error("%s", code == Z_ERRNO       ? strerror(errno)
                                    : code == Z_BUF_ERROR ? "it is truncated"
                                                          : "its compressed data is damaged");
}

static int read_exactly(gzFile file, void *to, size_t size)
{
    if (gzfread(to, 1, size, file) == size)
        return 0;
    return check_stream(file) < 0 ? -1 : dettrain_set_error("it is truncated");
}

/* A product that overflows becomes too large to read. */
static void add_dimension(struct array *array, int index, uint64_t length)
{
    if (index == 0)
        array->rows = length;
    else if (__builtin_mul_overflow(array->columns, length, &array->columns))
        array->columns = SIZE_MAX;
}

static int read_idx_header(gzFile file, const uint8_t magic[4], struct array *array)
{
    static const struct {
        char kind;
        uint8_t bytes;
    } types[UINT8_MAX + 1] = {[0x08] = {'u', 1}, [0x09] = {'i', 1}, [0x0b] = {'i', 2},
                              [0x0c] = {'i', 4}, [0x0d] = {'f', 4}, [0x0e] = {'f', 8}};
    if (magic[0] || magic[1] || !types[magic[2]].kind)
        return dettrain_set_error("it is neither an IDX nor an NPY file");
    array->kind = types[magic[2]].kind;
    array->item_bytes = types[magic[2]].bytes;
    array->big_endian = true;
    for (int i = 0; i < magic[3]; i++) {
        uint8_t length[4];
        if (read_exactly(file, length, sizeof length) < 0)
            return -1;
        add_dimension(array, i, decode(length, sizeof length, true));
    }
    return 0;
}

/* What follows a key of the header's dictionary, or "". */
static const char *npy_value(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), ": ") : "";
}

static int parse_npy_header(const char *header, struct array *array)
{
    const char *type = npy_value(header, "'descr'");
    const char *shape = npy_value(header, "'shape'");
    if (!*type || *shape != '(')
        return dettrain_set_error("its NPY header is damaged");
    if (strnlen(type, 5) < 5 || type[4] != '\'' || !strchr("<>|", type[1]) ||
        !strchr("uif", type[2]) || !strchr(type[2] == 'f' ? "48" : "1248", type[3]))
        return dettrain_set_error("it holds %.*s, not integers, float32 or float64",
                                  (int)strcspn(type, ",}"), type);
    if (*npy_value(header, "'fortran_order'") != 'F')
        return dettrain_set_error("it is in Fortran order; save numpy.ascontiguousarray() of it");
    array->big_endian = type[1] == '>';
    array->kind = type[2];
    array->item_bytes = (size_t)(type[3] - '0');
    shape++;
    for (int i = 0; isdigit((unsigned char)*shape); i++) {
        char *end;
        add_dimension(array, i, strtoull(shape, &end, 10));
        shape = end + strspn(end, ", ");
    }
    return *shape == ')' ? 0 : dettrain_set_error("its NPY header is damaged");
}

static int read_npy_header(gzFile file, struct array *array)
{
    uint8_t rest[4], length[4] = {0}; /* "PY" and the version; the header's length */
    char header[NPY_HEADER_MAX] = "";
    if (read_exactly(file, rest, sizeof rest) < 0 ||
        read_exactly(file, length, rest[2] == 1 ? 2 : 4) < 0)
        return -1;
    size_t size = decode(length, sizeof length, false);
    if (size >= sizeof header)
        return dettrain_set_error("its NPY header is longer than %zu bytes", sizeof header - 1);
    return read_exactly(file, header, size) < 0 ? -1 : parse_npy_header(header, array);
}

/* Memory grows with what is really there, not with what a header claims. */
static int read_items(gzFile file, struct array *array)
{
    size_t size;
    if (__builtin_mul_overflow(array->rows, array->columns, &size) ||
        __builtin_mul_overflow(size, array->item_bytes, &size))
        return dettrain_set_error("its header claims an impossible size");
    if (size == 0)
        return dettrain_set_error("it holds no records");
    for (size_t done = 0, more = FIRST_READ_BYTES; done < size; done += more, more = done) {
        if (more > size - done)
            more = size - done;
        uint8_t *items = realloc(array->items, done + more);
        if (!items)
            return dettrain_set_error("its %zu bytes do not fit in memory", size);
        array->items = items;
        if (read_exactly(file, items + done, more) < 0)
            return -1;
    }
    if (gzgetc(file) >= 0)
        return dettrain_set_error("it is longer than its header says");
    return check_stream(file);
}

static int read_contents(gzFile file, struct array *array)
{
    uint8_t magic[4];
    gzbuffer(file, READ_BUFFER_BYTES);
    if (read_exactly(file, magic, sizeof magic) < 0)
        return -1;
    int result = memcmp(magic, "\x93NUM", sizeof magic) == 0 ? read_npy_header(file, array)
                                                             : read_idx_header(file, magic, array);
    return result < 0 ? -1 : read_items(file, array);
}

int array_read(struct array *array, const char *path)
{
    *array = (struct array){.columns = 1};
    gzFile file = gzopen(path, "rbe");
    if (!file)
        return dettrain_set_error("cannot read %s: %s", path, strerror(errno));
    int result = read_contents(file, array);
    gzclose(file);
    return result < 0 ? dettrain_set_error("cannot read %s: %s", path, dettrain_error()) : 0;
}
