/* Metrics gather in a row for each place in a batch, so a GPU needs no atomic additions, whose
 * order would vary, and nothing is sent or awaited before a report. */
#include "train/trainer.h"

#include "util/alloc.h"

#include <string.h>
#include <sys/param.h>

size_t metrics_row_bytes(const struct trainer *trainer)
{
    size_t columns = MAX(trainer->training_metrics.count, trainer->validation_metrics.count);
    return (size_t)trainer->capacity * columns * sizeof(double);
}

int metrics_reset(struct trainer *trainer)
{
    struct backend *backend = trainer->backend;
    return backend->ops->zero(backend, trainer->metric_rows, metrics_row_bytes(trainer),
                              backend->stream);
}

int metrics_report(struct trainer *trainer, const struct metrics *metrics, int64_t step,
                   int64_t records, double *watched)
{
    if (metrics->count == 0)
        return 0;
    struct backend *backend = trainer->backend;
    size_t cells = (size_t)trainer->capacity * metrics->count;
    AUTO_FREE double *rows = calloc(cells, sizeof *rows);
    AUTO_FREE struct dettrain_metric *averages = calloc(metrics->count, sizeof *averages);
    if (!rows || !averages)
        return dettrain_set_error("out of memory");
    if ((trainer->info->size > 1 && backend->ops->sum(backend, trainer->metric_rows, cells) < 0) ||
        backend->ops->copy(backend, rows, trainer->metric_rows, cells * sizeof *rows) < 0)
        return -1;

    const char *wanted = watched ? trainer->searcher_metric : NULL;
    for (size_t column = 0; column < metrics->count; column++) {
        double sum = 0;
        for (size_t cell = column; cell < cells; cell += metrics->count)
            sum += rows[cell];
        averages[column] = (struct dettrain_metric){metrics->names[column], sum / (double)records};
        if (wanted && strcmp(metrics->names[column], wanted) == 0)
            *watched = averages[column].value;
    }
    return dettrain_report(trainer->run, metrics->group, step, averages, metrics->count);
}
