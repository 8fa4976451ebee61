#include "suite.h"

#include "mlp/product.h"
#include "util/alloc.h"

#include <math.h>

enum { PADDING = 3 };

/* Small whole numbers, whose sums are exact in any order. NaNs lie between the rows. */
static struct matrix make(int rows, int columns, bool filled)
{
    struct matrix made = {NULL, rows, columns, columns + PADDING};
    made.data = xcalloc((size_t)rows * (size_t)made.stride, sizeof(float));
    for (int i = 0; i < rows * made.stride; i++)
        made.data[i] = filled && i % made.stride < columns ? (float)(random() % 9 - 4) : NAN;
    return made;
}

static const int shapes[][3] = {{1, 1, 1}, {10, 64, 128}, {121, 65, 129}, {300, 130, 270}};

START_TEST(multiplies)
{
    bool transposed = _i & 1, in_tiles = _i & 2;
    int rows = shapes[_i / 4][0], columns = shapes[_i / 4][1], depth = shapes[_i / 4][2];
    struct matrix left = make(rows, depth, true), turned = make(left.columns, left.rows, false);
    struct matrix right = make(depth, columns, true), product = make(rows, columns, false);
    transpose(turned, left);
    multiply(product, transposed ? turned : left, transposed, right, in_tiles);
    int wrong = 0;
    for (int i = 0; i < rows; i++) {
        for (int j = 0; j < columns; j++) {
            float sum = 0;
            for (int k = 0; k < depth; k++)
                sum += row_of(left, i)[k] * row_of(right, k)[j];
            wrong += row_of(product, i)[j] != sum;
        }
        wrong += !isnan(row_of(product, i)[columns]);
    }
    ck_assert_int_eq(wrong, 0);
    free(left.data), free(turned.data), free(right.data), free(product.data);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, multiplies, 0, 4 * COUNT_OF(shapes));
}
