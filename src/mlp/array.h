/* Arrays of numbers in IDX and NPY files, gzipped or not. */
#ifndef MLP_ARRAY_H
#define MLP_ARRAY_H

#include <dettrain.h>

struct array {
    size_t rows, columns; /* the first dimension, and the product of the others */
    char kind;            /* as in NumPy: 'u', 'i' or 'f' */
    size_t item_bytes;
    bool big_endian;
    uint8_t *items; /* the caller frees it, also after a failure */
};

/* Failures leave a message that names the file for dettrain_error(). */
int array_read(struct array *array, const char *path);

double array_item(const struct array *array, size_t index);

#endif
