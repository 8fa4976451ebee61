#include "suite.h"

#include "util/alloc.h"
#include "util/file.h"

#include <errno.h>
#include <stdlib.h>

static char scratch[] = "/tmp/dettrain-unit-XXXXXX";

char *scratch_path(const char *name)
{
    return xformat("%s/%s", scratch, name);
}

static void empty_scratch(void)
{
    struct error err;
    ck_assert_int_eq(file_remove_tree(scratch, &err), 0);
    ck_assert_int_eq(file_make_dirs(scratch, &err), 0);
}

int main(void)
{
    if (!mkdtemp(scratch))
        return EXIT_FAILURE;
    Suite *suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, empty_scratch, NULL);
    add_tests(tests);
    suite_add_tcase(suite, tests);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    file_remove_tree(scratch, NULL);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
