#include "suite.h"

#include "store/journal.h"
#include "store/rundir.h"
#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

/* The state under test is a sum. */
static int add_up(void *sum, const json_t *record, struct error *err)
{
    (void)err;
    *(int *)sum += json_int_at(record, "state.sum") + json_int_at(record, "add");
    return 0;
}

static char *new_run(void)
{
    AUTO_FREE char *path = scratch_path("run");
    return rundir_prepare(path, NULL);
}

static struct journal *claim(const char *dir, int last, int *sum)
{
    json_auto_t *leader = json_object();
    *sum = 0;
    return journal_claim(dir, last, leader, add_up, sum, NULL);
}

static struct journal *lead(const char *dir, int last, int expected_sum)
{
    int sum;
    struct journal *journal = claim(dir, last, &sum);
    ck_assert_ptr_nonnull(journal);
    ck_assert_int_eq(sum, expected_sum);
    json_auto_t *state = json_pack("{si}", "sum", sum);
    ck_assert_int_eq(journal_begin(journal, state, NULL), 0);
    return journal;
}

static int add(struct journal *journal, int amount)
{
    json_auto_t *records = json_pack("[{ss si}]", "type", "add", "add", amount);
    return journal_commit(journal, records, NULL);
}

static int read_sum(const char *dir, struct error *err)
{
    int sum = 0;
    struct journal_tip tip;
    int result = journal_read(dir, add_up, &sum, &tip, err);
    json_decref(tip.header);
    return result < 0 ? -1 : sum;
}

START_TEST(one_of_two_claims_wins)
{
    AUTO_FREE char *dir = new_run();
    struct journal *winner = lead(dir, 0, 0);
    int sum;
    ck_assert_ptr_null(claim(dir, 0, &sum));
    ck_assert_int_eq(errno, EEXIST);
    ck_assert_int_eq(add(winner, 1), 0);
    journal_close(winner);
}
END_TEST

START_TEST(a_replaced_leader_commits_nothing)
{
    AUTO_FREE char *dir = new_run();
    struct journal *old = lead(dir, 0, 0);
    ck_assert_int_eq(add(old, 1), 0);
    struct journal *new = lead(dir, 1, 1);
    ck_assert_int_eq(journal_epoch(new), 2);
    ck_assert_int_eq(add(old, 10), -1);
    ck_assert_int_eq(add(new, 100), 0);
    ck_assert_int_eq(read_sum(dir, NULL), 101);
    journal_close(old);
    journal_close(new);
}
END_TEST

START_TEST(a_claim_that_never_began_is_passed_over)
{
    AUTO_FREE char *dir = new_run();
    struct journal *first = lead(dir, 0, 0);
    ck_assert_int_eq(add(first, 5), 0);
    int sum;
    struct journal *paused = claim(dir, 1, &sum);
    ck_assert_int_eq(read_sum(dir, NULL), 5);
    journal_close(lead(dir, 2, 5));
    json_auto_t *state = json_pack("{si}", "sum", sum);
    ck_assert_int_eq(journal_begin(paused, state, NULL), -1);
    journal_close(paused);
    journal_close(first);
}
END_TEST

START_TEST(reading_starts_from_the_last_snapshot)
{
    AUTO_FREE char *dir = new_run();
    struct journal *journal = lead(dir, 0, 0);
    json_auto_t *records = json_array();
    for (int i = 0; i < 1000; i++)
        json_array_append_new(records, json_pack("{ss si}", "type", "add", "add", 1));
    int sum = 0;
    for (; !journal_wants_roll(journal); sum += 1000)
        ck_assert_int_eq(journal_commit(journal, records, NULL), 0);
    json_auto_t *state = json_pack("{si}", "sum", sum);
    ck_assert_int_eq(journal_roll(journal, state, NULL), 0);
    ck_assert(!journal_wants_roll(journal));
    ck_assert_int_eq(add(journal, 7), 0);
    journal_close(journal);

    AUTO_FREE char *first = xformat("%s/journal/000001.jsonl", dir);
    ck_assert_int_eq(unlink(first), 0);
    ck_assert_int_eq(read_sum(dir, NULL), sum + 7);
}
END_TEST

static char *three_records(const char *dir, char **path, size_t *size)
{
    struct journal *journal = lead(dir, 0, 0);
    for (int amount = 1; amount <= 100; amount *= 10)
        ck_assert_int_eq(add(journal, amount), 0);
    journal_close(journal);
    *path = xformat("%s/journal/000001.jsonl", dir);
    return file_read(*path, 1 << 20, size, NULL);
}

START_TEST(a_tear_at_any_byte_leaves_the_whole_lines)
{
    static const int sums[] = {0, 0, 0, 1, 11, 111};
    AUTO_FREE char *dir = new_run();
    AUTO_FREE char *path = NULL;
    size_t size;
    AUTO_FREE char *text = three_records(dir, &path, &size);
    int lines = 0;
    for (size_t kept = 1; kept <= size; kept++) {
        lines += text[kept - 1] == '\n';
        ck_assert_int_eq(file_publish(path, text, kept, 0, NULL), 0);
        ck_assert_int_eq(read_sum(dir, NULL), lines ? sums[lines] : -1);
    }
}
END_TEST

START_TEST(damage_before_the_last_line_is_an_error_that_names_it)
{
    AUTO_FREE char *dir = new_run();
    AUTO_FREE char *path = NULL;
    size_t size;
    AUTO_FREE char *text = three_records(dir, &path, &size);
    strstr(text, "\"add\":10,")[6] = '2';
    ck_assert_int_eq(file_publish(path, text, size, 0, NULL), 0);
    struct error err;
    ck_assert_int_eq(read_sum(dir, &err), -1);
    ck_assert_ptr_nonnull(strstr(err.text, "000001.jsonl:4: damaged"));
}
END_TEST

START_TEST(a_newer_format_is_refused)
{
    AUTO_FREE char *dir = new_run();
    AUTO_FREE char *line =
        xformat("{\"seq\":1,\"type\":\"segment\",\"format\":%d", RUNDIR_FORMAT + 1);
    xappend(&line, ",\"sum\":\"%016llx\"}\n", (unsigned long long)XXH3_64bits(line, strlen(line)));
    AUTO_FREE char *path = xformat("%s/journal/000001.jsonl", dir);
    ck_assert_int_eq(file_publish(path, line, strlen(line), 0, NULL), 0);
    struct error err;
    ck_assert_int_eq(read_sum(dir, &err), -1);
    ck_assert_ptr_nonnull(strstr(err.text, "a newer dettrain"));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, one_of_two_claims_wins);
    tcase_add_test(tests, a_replaced_leader_commits_nothing);
    tcase_add_test(tests, a_claim_that_never_began_is_passed_over);
    tcase_add_test(tests, reading_starts_from_the_last_snapshot);
    tcase_add_test(tests, a_tear_at_any_byte_leaves_the_whole_lines);
    tcase_add_test(tests, damage_before_the_last_line_is_an_error_that_names_it);
    tcase_add_test(tests, a_newer_format_is_refused);
}
