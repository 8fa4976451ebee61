/* Matrix products on CPUs, through OpenBLAS. */
#ifndef MLP_PRODUCT_H
#define MLP_PRODUCT_H

#include <stdbool.h>
#include <stddef.h>

/* Row-major, with `stride` floats from one row to the next. */
struct matrix {
    float *data;
    int rows, columns, stride;
};

static inline float *row_of(struct matrix matrix, int row)
{
    return matrix.data + (size_t)row * (size_t)matrix.stride;
}

/* Keeps no more of OpenBLAS's threads than a product of so many multiplications can occupy. */
void product_limit_threads(double volume);

/* Whether OpenBLAS, as it runs here, is faster on tiles than on whole matrices. */
bool product_prefers_tiles(void);

/* product = left * right, with `left` transposed if asked. */
void multiply(struct matrix product, struct matrix left, bool transpose_left, struct matrix right,
              bool in_tiles);

void transpose(struct matrix to, struct matrix from);

#endif
