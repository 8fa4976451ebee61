#include "client/client.h"

#include "util/json.h"

int dettrain_report(struct dettrain *run, const char *group, int64_t step,
                    const struct dettrain_metric *metrics, size_t count)
{
    if (run->info.rank != 0)
        return 0;
    json_auto_t *values = json_object();
    for (size_t i = 0; i < count; i++)
        if (json_object_set_new(values, metrics[i].name, json_from_double(metrics[i].value)) < 0)
            return dettrain_set_error("metric %zu needs a name in UTF-8", i);
    if (!group || !*group || step < 0)
        return dettrain_set_error("a report needs a group, and a step that is not negative");
    json_t *head = json_pack("{ss ss sI sO}", "type", "report", "group", group, "step",
                             (json_int_t)step, "metrics", values);
    return client_send(run, head, NULL, 0, -1);
}

int dettrain_set_total_steps(struct dettrain *run, int64_t steps)
{
    if (run->info.rank != 0)
        return 0;
    json_t *head = json_pack("{ss sI}", "type", "total", "steps", (json_int_t)steps);
    return client_send(run, head, NULL, 0, -1);
}
