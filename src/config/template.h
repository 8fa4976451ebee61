/* {{name}} in text. */
#ifndef CONFIG_TEMPLATE_H
#define CONFIG_TEMPLATE_H

#include "util/error.h"

#include <jansson.h>

/* Linux's limit on one argument or variable, with its NUL. */
enum { ARGUMENT_BYTES_MAX = 128 << 10 };

struct placeholder {
    char name[256];
    size_t length; /* with the braces */
};

/* Whether one starts at `at`, a place in `text`. Other programs' templates, such as {{.State}} and
 * ${{x}}, are not placeholders. */
bool placeholder_at(const char *text, const char *at, struct placeholder *found);

/* What it stands for among `values`, which may be nested. The caller frees it. */
char *placeholder_text(const struct placeholder *placeholder, const json_t *values);

/* A new string, with every placeholder replaced. */
json_t *template_fill(const char *text, const json_t *values);

/* Fails on a placeholder that `values` lacks. The message lacks its subject: "uses {{x}}...". */
int template_check(const char *text, const json_t *values, struct error *err);

#endif
