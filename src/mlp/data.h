/* Labelled records, from files or generated. Failures leave a message for dettrain_error(). */
#ifndef MLP_DATA_H
#define MLP_DATA_H

#include <dettrain.h>

enum { CLASSES_MAX = 1 << 20, WIDTH_MAX = 1 << 24 };

struct dataset {
    int64_t records;
    int width;   /* features in a record */
    int classes; /* one more than the highest label */
    /* The features are in one of these. A byte stands for a 255th of its value. */
    uint8_t *bytes;
    float *floats;
    int32_t *labels;
};

/* Each file is IDX or NPY, gzipped or not. Clear the set after a failure too. */
int dataset_read(struct dataset *set, const char *features_path, const char *labels_path);

/* Overlapping clouds of points, the same ones for any `seed`, which picks the points. */
int dataset_generate(struct dataset *set, int64_t records, uint32_t seed);

void dataset_clear(struct dataset *set);

#endif
