#include "data.h"

#include "array.h"
#include "random.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { CLOUDS = 10, CLOUD_DIMENSIONS = 32 };

static int take_features(struct dataset *set, struct array *array, const char *path)
{
    if (array->columns > WIDTH_MAX)
        return dettrain_set_error("%s has more than %d features in a record", path, WIDTH_MAX);
    set->records = (int64_t)array->rows;
    set->width = (int)array->columns;
    if (array->kind == 'u' && array->item_bytes == 1) {
        set->bytes = array->items;
        array->items = NULL;
        return 0;
    }
    size_t count = array->rows * array->columns;
    set->floats = calloc(count, sizeof *set->floats);
    if (!set->floats)
        return dettrain_set_error("%s does not fit in memory", path);
    for (size_t i = 0; i < count; i++) {
        double value = array_item(array, i);
        if (!(fabs(value) <= FLT_MAX))
            return dettrain_set_error("record %zu of %s has the feature %g", i / array->columns,
                                      path, value);
        set->floats[i] = (float)value;
    }
    return 0;
}

static int take_labels(struct dataset *set, const struct array *array, const char *path)
{
    if (array->columns != 1)
        return dettrain_set_error("%s has %zu numbers in a record, not one label", path,
                                  array->columns);
    set->labels = calloc(array->rows, sizeof *set->labels);
    if (!set->labels)
        return dettrain_set_error("%s does not fit in memory", path);
    for (size_t i = 0; i < array->rows; i++) {
        double label = array_item(array, i);
        if (label < 0 || label >= CLASSES_MAX || label != floor(label))
            return dettrain_set_error("record %zu of %s has the label %g, not a whole number from "
                                      "0 to %d",
                                      i, path, label, CLASSES_MAX - 1);
        set->labels[i] = (int32_t)label;
        if (set->labels[i] >= set->classes)
            set->classes = set->labels[i] + 1;
    }
    return 0;
}

int dataset_read(struct dataset *set, const char *features_path, const char *labels_path)
{
    *set = (struct dataset){0};
    struct array features = {0}, labels = {0};
    bool failed = array_read(&labels, labels_path) < 0 ||
                  take_labels(set, &labels, labels_path) < 0 ||
                  array_read(&features, features_path) < 0 ||
                  take_features(set, &features, features_path) < 0;
    free(features.items);
    free(labels.items);
    if (!failed && features.rows != labels.rows)
        return dettrain_set_error("%s has %zu records, but %s has %zu labels", features_path,
                                  features.rows, labels_path, labels.rows);
    return failed ? -1 : 0;
}

int dataset_generate(struct dataset *set, int64_t records, uint32_t seed)
{
    *set = (struct dataset){.records = records, .width = CLOUD_DIMENSIONS, .classes = CLOUDS};
    set->floats = calloc((size_t)records, CLOUD_DIMENSIONS * sizeof *set->floats);
    set->labels = calloc((size_t)records, sizeof *set->labels);
    if (!set->floats || !set->labels)
        return dettrain_set_error("out of memory");
    uint64_t noise = CLOUDS + (uint64_t)seed;
    for (int64_t record = 0; record < records; record++) {
        set->labels[record] = (int32_t)(record % CLOUDS);
        uint64_t center = (uint64_t)set->labels[record];
        for (int i = 0; i < CLOUD_DIMENSIONS; i++)
            set->floats[record * CLOUD_DIMENSIONS + i] =
                random_signed(&center) + 2 * random_signed(&noise);
    }
    return 0;
}

void dataset_clear(struct dataset *set)
{
    free(set->bytes);
    free(set->floats);
    free(set->labels);
}
