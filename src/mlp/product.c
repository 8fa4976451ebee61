/* OpenBLAS first copies both factors into an order that suits it, which takes a fifth of the time
 * when a batch is small. With AVX-512 it skips that for products of up to a million
 * multiplications, so we cut ours into such tiles. */
#include "product.h"

#include <cblas.h>
#include <string.h>
#include <sys/param.h>

/* Its kernel computes 6 rows of 64 columns at a time. */
enum { TILE_VOLUME = 1000000, KERNEL_ROWS = 6, TILE_COLUMNS = 64, TILE_DEPTH = 128 };

/* In a larger product the copies pay for themselves. */
enum { TILED_VOLUME_MAX = 1 << 28 };

/* With less to do, a thread mostly spins, on a core that another rank may need. */
enum { THREAD_VOLUME_MIN = 1 << 23 };

void product_limit_threads(double volume)
{
    double useful = MAX(volume / THREAD_VOLUME_MIN, 1);
    if (useful < openblas_get_num_threads())
        openblas_set_num_threads((int)useful);
}

bool product_prefers_tiles(void)
{
    const char *core = openblas_get_corename();
    bool skips_copies = strcasecmp(core, "SkylakeX") == 0 || strcasecmp(core, "Cooperlake") == 0 ||
                        strcasecmp(core, "SapphireRapids") == 0;
    /* It does not spread a tile over threads. */
    return skips_copies && openblas_get_num_threads() == 1;
}

void multiply(struct matrix product, struct matrix left, bool transpose_left, struct matrix right,
              bool in_tiles)
{
    int rows = product.rows, columns = product.columns, depth = right.rows;
    if (in_tiles && (double)rows * columns * depth <= TILED_VOLUME_MAX) {
        columns = TILE_COLUMNS;
        depth = MIN(depth, TILE_DEPTH);
        rows = TILE_VOLUME / (columns * depth) / KERNEL_ROWS * KERNEL_ROWS;
    }
    for (int j = 0; j < product.columns; j += columns)
        for (int k = 0; k < right.rows; k += depth)
            for (int i = 0; i < product.rows; i += rows)
                cblas_sgemm(CblasRowMajor, transpose_left ? CblasTrans : CblasNoTrans, CblasNoTrans,
                            MIN(rows, product.rows - i), MIN(columns, product.columns - j),
                            MIN(depth, right.rows - k), 1,
                            transpose_left ? row_of(left, k) + i : row_of(left, i) + k, left.stride,
                            row_of(right, k) + j, right.stride, k == 0 ? 0 : 1,
                            row_of(product, i) + j, product.stride);
}

void transpose(struct matrix to, struct matrix from)
{
    cblas_somatcopy(CblasRowMajor, CblasTrans, from.rows, from.columns, 1, from.data, from.stride,
                    to.data, to.stride);
}
