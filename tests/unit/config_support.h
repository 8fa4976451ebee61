/* What the config suites share. The YAML is in a file exp.yaml. */
#ifndef TESTS_CONFIG_SUPPORT_H
#define TESTS_CONFIG_SUPPORT_H

#include "suite.h"

#include "config/experiment.h"
#include "util/alloc.h"
#include "util/json.h"
#include "util/twister.h"

#define OVERRIDES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define ADD_TABLE_TEST(tests, test, table) tcase_add_loop_test(tests, test, 0, COUNT_OF(table))

static inline void release_experiment(struct experiment **experiment)
{
    experiment_destroy(*experiment);
}

#define AUTO_EXPERIMENT __attribute__((cleanup(release_experiment)))

/* Returns the file's path, which the caller frees. */
char *write_config(const void *bytes, size_t size);

struct experiment *accepted(const char *yaml, const char *const *overrides);

/* The error, from the file's own name onward. */
struct error refusal(const char *yaml, const char *const *overrides);

void assert_holds(const char *text, const char *part);

/* `expected` is JSON, with ' for ". */
void assert_json(const json_t *value, const char *expected);

/* Up to `most` of the `pieces`, joined. The caller frees it. */
char *random_text(struct twister *random, const char *const *pieces, size_t count, size_t most);

#endif
