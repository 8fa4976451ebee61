/* The regular expressions in a config: log_policies and metric_patterns. */
#ifndef CONFIG_POLICIES_H
#define CONFIG_POLICIES_H

#include "config/kinds.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Resolves to a list of {name, pattern, action}. */
kind_resolver kind_log_policies;
kind_resolver kind_metric_patterns;

/* For lines of output, which need not be UTF-8. */
pcre2_code *pattern_compile(const char *pattern, struct error *err);

#endif
