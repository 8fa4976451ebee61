#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include <check.h>

/* Each unit test program defines this; main.c runs what it adds. */
void add_tests(TCase *tests);

/* The path of `name` in a directory that is empty when a test starts. The caller frees it. */
char *scratch_path(const char *name);

#endif
