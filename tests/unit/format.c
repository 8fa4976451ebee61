#include "suite.h"

#include "format/frame.h"
#include "format/safetensors.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/twister.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

START_TEST(a_frame_carries_head_body_and_descriptor)
{
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    AUTO_CLOSE int memory = memfd_create("test", 0);
    ck_assert_int_eq(ftruncate(memory, 123), 0);
    json_auto_t *head = json_pack("{ss si}", "type", "x", "n", 7);
    ck_assert_int_eq(frame_send(ends[0], &(struct frame){head, "a\0b", 3, memory}, NULL), 0);

    struct frame got;
    ck_assert_int_eq(frame_receive(ends[1], &got, 5, NULL), 1);
    ck_assert(json_equal(got.head, head));
    ck_assert_mem_eq(got.body, "a\0b", 3);
    ck_assert_int_eq(lseek(got.fd, 0, SEEK_END), 123);
    frame_clear(&got);
    ck_assert_int_eq(frame_receive(ends[1], &got, 0, NULL), 0);
    close(ends[0]);
    ck_assert_int_eq(frame_receive(ends[1], &got, 5, NULL), -1);
}
END_TEST

START_TEST(an_oversized_frame_is_refused_from_its_prefix)
{
    char bytes[FRAME_PREFIX_BYTES] = {0};
    frame_put_size(bytes + 4, (size_t)FRAME_PART_MAX + 1);
    struct frame_prefix prefix;
    ck_assert_int_eq(frame_decode_prefix(bytes, &prefix, NULL), -1);
}
END_TEST

static char *image_of(const struct dettrain_state *state, size_t *size)
{
    struct safetensors_plan plan;
    ck_assert_int_eq(safetensors_plan(state, &plan, NULL), 0);
    char *file = xmalloc(plan.file_size);
    memcpy(file, plan.header, plan.header_size);
    for (size_t i = 0; i < state->tensor_count; i++)
        memcpy(file + plan.offsets[i], state->tensors[i].data,
               (size_t)dettrain_tensor_bytes(&state->tensors[i]));
    *size = plan.file_size;
    safetensors_plan_clear(&plan);
    return file;
}

static const char BYTES[64] = "any bytes will do, as long as they differ from place to place..";
static const struct dettrain_tensor MIXED[] = {
    {"odd", "U8", 1, {3}, BYTES},         {"half", "BF16", 2, {1, 3}, BYTES + 1},
    {"none", "F32", 2, {0, 5}, BYTES},    {"scalar", "F64", 0, {0}, BYTES + 2},
    {"a.b\"c", "I32", 1, {5}, BYTES + 3},
};

START_TEST(tensors_come_back_in_order_and_aligned)
{
    size_t size;
    AUTO_FREE char *file =
        image_of(&(struct dettrain_state){1, MIXED, COUNT_OF(MIXED), "é\n"}, &size);
    struct safetensors_view view;
    ck_assert_int_eq(safetensors_parse(file, size, &view, NULL), 0);
    ck_assert_uint_eq(view.count, COUNT_OF(MIXED));
    ck_assert_str_eq(view.note, "é\n");
    static const int widths[] = {1, 2, 4, 8, 4};
    for (size_t i = 0; i < view.count; i++) {
        ck_assert_str_eq(view.tensors[i].name, MIXED[i].name);
        ck_assert_mem_eq(view.tensors[i].shape, MIXED[i].shape, sizeof MIXED[i].shape);
        ck_assert_mem_eq(view.tensors[i].data, MIXED[i].data, dettrain_tensor_bytes(&MIXED[i]));
        ck_assert_int_eq(((const char *)view.tensors[i].data - file) % widths[i], 0);
    }
    safetensors_view_clear(&view);
}
END_TEST

START_TEST(bad_tensors_are_named)
{
    static const struct dettrain_tensor bad[][2] = {
        {{"a", "U8", 0, {0}, BYTES}, {"a", "U8", 0, {0}, BYTES}},
        {{"b", "U8", 0, {0}, BYTES}, {"a", "float", 0, {0}, BYTES}},
        {{"b", "U8", 0, {0}, BYTES}, {"a", "U8", 1, {-1}, BYTES}},
        {{"b", "U8", 0, {0}, BYTES}, {"a", "F64", 2, {1LL << 40, 1LL << 40}, BYTES}},
        {{"b", "U8", 0, {0}, BYTES}, {"a", "U8", 1, {1}, NULL}},
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct safetensors_plan plan;
        struct error err;
        ck_assert_int_eq(
            safetensors_plan(&(struct dettrain_state){1, bad[i], 2, NULL}, &plan, &err), -1);
        ck_assert(strstr(err.text, "(a)") || strstr(err.text, " a is taken"));
    }
}
END_TEST

START_TEST(a_mangled_file_never_points_outside_itself)
{
    size_t size;
    AUTO_FREE char *file =
        image_of(&(struct dettrain_state){1, MIXED, COUNT_OF(MIXED), NULL}, &size);
    struct twister random;
    twister_seed(&random, 1, 0);
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        size_t kept = round % 4 ? size : twister_up_to(&random, size);
        AUTO_FREE char *copy = memcpy(xmalloc(size), file, size);
        copy[twister_up_to(&random, size - 1)] = "0123456789-,[\"e"[twister_up_to(&random, 14)];
        struct safetensors_view view;
        if (safetensors_parse(copy, kept, &view, NULL) < 0)
            continue;
        accepted++;
        for (size_t i = 0; i < view.count; i++)
            ck_assert((const char *)view.tensors[i].data +
                          dettrain_tensor_bytes(&view.tensors[i]) <=
                      copy + kept);
        safetensors_view_clear(&view);
    }
    ck_assert_int_gt(accepted, 0);
}
END_TEST

START_TEST(reals_are_short_and_exact)
{
    json_auto_t *sample = json_pack("[fffs]", 0.1, 1e-4, 3.0, "0.10000000000000001 \\\" 1.5");
    AUTO_FREE char *shown = json_to_text(sample, 0);
    ck_assert_str_eq(shown, "[0.1,0.0001,3.0,\"0.10000000000000001 \\\\\\\" 1.5\"]");

    struct twister random;
    twister_seed(&random, 2, 0);
    for (int round = 0; round < 20000; round++) {
        double value = ldexp(twister_unit(&random) - 0.5, (int)twister_up_to(&random, 200) - 100);
        json_auto_t *real = json_real(round % 2 ? value : trunc(value));
        AUTO_FREE char *text = json_to_text(real, 0);
        json_auto_t *back = json_loads(text, JSON_DECODE_ANY, NULL);
        ck_assert_msg(json_equal(real, back), "%s", text);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_frame_carries_head_body_and_descriptor);
    tcase_add_test(tests, an_oversized_frame_is_refused_from_its_prefix);
    tcase_add_test(tests, tensors_come_back_in_order_and_aligned);
    tcase_add_test(tests, bad_tensors_are_named);
    tcase_add_test(tests, a_mangled_file_never_points_outside_itself);
    tcase_add_test(tests, reals_are_short_and_exact);
}
