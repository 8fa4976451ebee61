#include "suite.h"

#include "mlp/data.h"
#include "util/alloc.h"
#include "util/file.h"

#include <string.h>
#include <zlib.h>

/* An NPY file if it has a header, else just its bytes. */
struct file {
    const char *header, *bytes;
    size_t size;
};

#define BYTES(text) text, sizeof text - 1
#define NPY(type, shape) "{'descr': '" type "', 'fortran_order': False, 'shape': " shape ", }"

static const struct file two_labels = {NULL, BYTES("\0\0\x08\1\0\0\0\2\4\0")};
static const struct file two_records = {NULL, BYTES("\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2abcd")};

static char *write_file(const char *name, struct file file, bool zipped)
{
    char *path = scratch_path(name);
    gzFile out = gzopen(path, zipped ? "wb" : "wbT");
    if (file.header) {
        gzwrite(out, "\x93NUMPY\1\0", 8);
        gzwrite(out, (uint8_t[]){(uint8_t)strlen(file.header), 0}, 2);
        gzputs(out, file.header);
    }
    gzwrite(out, file.bytes, (unsigned)file.size);
    ck_assert_int_eq(gzclose(out), Z_OK);
    return path;
}

static int read_pair(struct dataset *set, struct file features, struct file labels, bool zipped)
{
    AUTO_FREE char *features_path = write_file("features", features, zipped);
    AUTO_FREE char *labels_path = write_file("labels", labels, zipped);
    return dataset_read(set, features_path, labels_path);
}

static void assert_failure(struct dataset *set, const char *name, const char *message)
{
    AUTO_FREE char *path = scratch_path(name);
    const char *error = dettrain_error();
    ck_assert_msg(strstr(error, path) && strstr(error, message), "%s", error);
    dataset_clear(set);
}

START_TEST(bytes_stay_bytes)
{
    struct dataset set;
    ck_assert_int_eq(read_pair(&set, two_records, two_labels, _i), 0);
    ck_assert(set.records == 2 && set.width == 2 && set.classes == 5 && !set.floats);
    ck_assert_mem_eq(set.bytes, "abcd", 4);
    ck_assert(set.labels[0] == 4 && set.labels[1] == 0);
    dataset_clear(&set);
}
END_TEST

static const struct file minus_two_and_one[] = {
    {NULL, BYTES("\0\0\x09\1\0\0\0\2\xfe\1")},
    {NULL, BYTES("\0\0\x0b\1\0\0\0\2\xff\xfe\0\1")},
    {NULL, BYTES("\0\0\x0d\1\0\0\0\2\xc0\0\0\0\x3f\x80\0\0")},
    {NULL, BYTES("\x93NUMPY\2\0\x31\0\0\0{'shape':(2,),'fortran_order':False,'descr':'|i1'\xfe\1")},
    {NPY("<f4", "(2, 1)"), BYTES("\0\0\0\xc0\0\0\x80\x3f")},
    {NPY(">f8", "(2,)"), BYTES("\xc0\0\0\0\0\0\0\0\x3f\xf0\0\0\0\0\0\0")},
    {NPY("<i8", "(2, 1, 1)"), BYTES("\xfe\xff\xff\xff\xff\xff\xff\xff\1\0\0\0\0\0\0\0")},
};

START_TEST(other_types_become_floats)
{
    struct dataset set;
    ck_assert_msg(read_pair(&set, minus_two_and_one[_i], two_labels, false) == 0, "%s",
                  dettrain_error());
    ck_assert(set.width == 1 && set.floats[0] == -2 && set.floats[1] == 1);
    dataset_clear(&set);
}
END_TEST

static const struct {
    const char *name;
    struct file file;
    const char *message;
} bad_files[] = {
    {"features", {NULL, BYTES("")}, "truncated"},
    {"features", {NULL, BYTES("1,2\n3,4\n")}, "neither an IDX nor an NPY"},
    {"features", {NULL, BYTES("\0\0\x08\0")}, "no records"},
    {"features", {NULL, BYTES("\0\0\x08\1\0\0\0\2abc")}, "longer than its header says"},
    {"features", {NULL, BYTES("\0\0\x08\1\0\0\0\3abc")}, "has 3 records, but"},
    {"features", {NULL, BYTES("\x93NUMPY\1\0\xff\xff")}, "header is longer than"},
    {"features", {NPY("|u1", "(2, 99999999999999)"), BYTES("ab")}, "truncated"},
    {"features", {NPY("<f8", "(2, 4294967296, 4294967296)"), BYTES("")}, "impossible size"},
    {"features", {NPY("|u1", "(2, -1)"), BYTES("ab")}, "header is damaged"},
    {"features", {"{}", BYTES("ab")}, "header is damaged"},
    {"features", {NPY("|O", "(2,)"), BYTES("ab")}, "holds '|O', not"},
    {"features", {NPY("<f2", "(2,)"), BYTES("abcd")}, "holds '<f2', not"},
    {"features", {"'descr': '|u1', 'fortran_order': True, 'shape': (2,)", BYTES("ab")}, "Fortran"},
    {"features", {NPY(">f4", "(2,)"), BYTES("\0\0\0\0\x7f\xc0\0\0")}, "has the feature nan"},
    {"labels", {NPY("|i1", "(2,)"), BYTES("\0\xff")}, "has the label -1"},
    {"labels", {NPY(">f4", "(2,)"), BYTES("\0\0\0\0\x3f\0\0\0")}, "has the label 0.5"},
    {"labels", {NPY(">u4", "(2,)"), BYTES("\0\0\0\0\1\0\0\0")}, "not a whole number from 0"},
    {"labels", {NPY("|u1", "(2, 2)"), BYTES("abcd")}, "not one label"},
};

START_TEST(a_bad_file_is_named)
{
    struct dataset set;
    struct file bad = bad_files[_i].file;
    bool is_labels = strcmp(bad_files[_i].name, "labels") == 0;
    ck_assert_int_eq(
        read_pair(&set, is_labels ? two_records : bad, is_labels ? bad : two_labels, false), -1);
    assert_failure(&set, bad_files[_i].name, bad_files[_i].message);
}
END_TEST

START_TEST(a_cut_anywhere_is_noticed)
{
    AUTO_FREE char *labels = write_file("labels", two_labels, false);
    AUTO_FREE char *features = write_file("features", minus_two_and_one[4], _i);
    size_t size;
    free(file_read(features, 1000, &size, NULL));
    while (size-- > 0) {
        struct dataset set;
        ck_assert_int_eq(truncate(features, (off_t)size), 0);
        ck_assert_msg(dataset_read(&set, features, labels) < 0, "accepted %zu bytes", size);
        assert_failure(&set, "features", "truncated");
    }
}
END_TEST

START_TEST(a_wrong_checksum_or_a_missing_file_is_noticed)
{
    AUTO_FREE char *labels = write_file("labels", two_labels, true);
    size_t size;
    AUTO_FREE char *zipped = file_read(labels, 1000, &size, NULL);
    AUTO_FREE char *missing = scratch_path("missing");
    struct dataset set;
    ck_assert_int_eq(dataset_read(&set, missing, labels), -1);
    assert_failure(&set, "missing", "No such file");
    zipped[size - 6] ^= 1;
    ck_assert_int_eq(file_publish(labels, zipped, size, 0, NULL), 0);
    ck_assert_int_eq(dataset_read(&set, labels, labels), -1);
    assert_failure(&set, "labels", "damaged");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, bytes_stay_bytes, 0, 2);
    tcase_add_loop_test(tests, other_types_become_floats, 0, COUNT_OF(minus_two_and_one));
    tcase_add_loop_test(tests, a_bad_file_is_named, 0, COUNT_OF(bad_files));
    tcase_add_loop_test(tests, a_cut_anywhere_is_noticed, 0, 2);
    tcase_add_test(tests, a_wrong_checksum_or_a_missing_file_is_noticed);
}
