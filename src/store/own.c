#include "store/own.h"

#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <ctype.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* The newest copy may be of the very file that an attempt then fails on. */
enum { COPIES_KEPT = 2, MATCHES_LISTED_MAX = 100 };

static json_t *describe(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return NULL;
    const struct timespec *time = &status.st_mtim;
    return json_pack("{ss sf so sb}", "path", path, "time",
                     (double)time->tv_sec + (double)time->tv_nsec / 1e9, "stamp",
                     json_sprintf("%lld.%09ld %lld", (long long)time->tv_sec, time->tv_nsec,
                                  (long long)status.st_size),
                     "file", S_ISREG(status.st_mode));
}

static bool differ_in_numbers_only(const char *a, const char *b)
{
    while (*a && (*a == *b || (isdigit((unsigned char)*a) && isdigit((unsigned char)*b)))) {
        bool number = isdigit((unsigned char)*a);
        a += number ? strspn(a, "0123456789") : 1;
        b += number ? strspn(b, "0123456789") : 1;
    }
    return *a == *b;
}

/* Numbers outlast a copy to another disk, which times do not. */
static int by_age(const void *left, const void *right, void *numbered)
{
    const json_t *a = *(json_t *const *)left;
    const json_t *b = *(json_t *const *)right;
    double gap_s = *(bool *)numbered ? 0 : json_double_at(a, "time") - json_double_at(b, "time");
    return gap_s < 0   ? -1
           : gap_s > 0 ? 1
                       : strverscmp(json_text_at(a, "path"), json_text_at(b, "path"));
}

static void find_matches(struct own_checkpoints *own)
{
    glob_t found = {0};
    glob(own->pattern, GLOB_BRACE | GLOB_TILDE, NULL, &found);
    AUTO_FREE json_t **all = xcalloc(found.gl_pathc, sizeof(json_t *));
    size_t count = 0;
    bool numbered = true;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];
        for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
            path[end - 1] = '\0';
        numbered &= differ_in_numbers_only(found.gl_pathv[0], path);
        AUTO_FREE char *here = path[0] == '/' ? NULL : getcwd(NULL, 0);
        AUTO_FREE char *absolute = xformat("%s%s%s", here ? here : "", here ? "/" : "", path);
        if ((all[count] = describe(absolute)))
            count++;
    }
    globfree(&found);
    qsort_r(all, count, sizeof(json_t *), by_age, &numbered);
    json_t *matches = json_array();
    for (size_t i = 0; i < count; i++) {
        if (i + MATCHES_LISTED_MAX >= count)
            json_array_append(matches, all[i]);
        json_decref(all[i]);
    }
    json_object_set_new(own->ledger, "matches", matches);
}

static json_t *list_in(json_t *ledger, const char *key)
{
    if (!json_at(ledger, key))
        json_object_set_new(ledger, key, json_array());
    return json_at(ledger, key);
}

static json_t *last_of(const json_t *array)
{
    return json_array_get(array, json_array_size(array) - 1);
}

const json_t *own_newest(const json_t *ledger)
{
    return last_of(json_at(ledger, "matches"));
}

static bool same_stamp(const json_t *one, const json_t *other)
{
    return one && json_text_is(one, "stamp", json_text_at(other, "stamp"));
}

static json_t *entry_for(const json_t *match, const char *path)
{
    return json_pack("{ss sO sO sO}", "path", path, "time", json_at(match, "time"), "stamp",
                     json_at(match, "stamp"), "of", json_at(match, "path"));
}

int own_watch(struct own_checkpoints *own, bool (*is_settled)(void *context, const char *path),
              void *context, struct error *err)
{
    find_matches(own);
    const json_t *match = own_newest(own->ledger);
    const char *path = json_text_at(match, "path");
    json_t *copies = list_in(own->ledger, "copies");
    if (json_array_size(json_at(own->ledger, "matches")) != 1 || !json_true_at(match, "file") ||
        same_stamp(last_of(copies), match) || !is_settled(context, path))
        return 0;

    AUTO_FREE char *copy =
        xformat("%s/copy-%.9f-%s", own->copies_dir, json_double_at(match, "time"), basename(path));
    if (file_make_dirs(own->copies_dir, err) < 0 || file_copy(path, copy, err) < 0)
        return -1;
    bool still_settled = is_settled(context, path);
    json_auto_t *after = describe(path);
    if (!still_settled || !same_stamp(after, match)) {
        unlink(copy);
        return 0;
    }
    json_array_append_new(copies, entry_for(match, copy));
    while (json_array_size(copies) > COPIES_KEPT) {
        if (!json_text_is(json_array_get(copies, 0), "path", copy))
            unlink(json_text_at(json_array_get(copies, 0), "path"));
        json_array_remove(copies, 0);
    }
    return 0;
}

/* Renames it within its directory, which works for a tree of any size. */
static int set_aside(struct own_checkpoints *own, const json_t *match, struct error *err)
{
    const char *path = json_text_at(match, "path");
    const char *name = basename(path);
    AUTO_FREE char *hidden = xformat("%.*s.set-aside-%.6f-%s", (int)(name - path), path,
                                     json_double_at(match, "time"), name);
    if (rename(path, hidden) < 0)
        return error_sys(err, "cannot set %s aside", path);
    json_array_append_new(list_in(own->ledger, "aside"), entry_for(match, hidden));
    xappend(&own->news, "the last attempt failed on %s before making progress; that is now %s",
            path, hidden);
    return 0;
}

static const json_t *earlier_copy(const struct own_checkpoints *own, const json_t *match)
{
    const json_t *found = NULL;
    JSON_EACH(copy, json_at(own->ledger, "copies")) {
        bool tainted = same_stamp(copy, match);
        JSON_EACH(bad, json_at(own->ledger, "aside"))
            tainted |= same_stamp(copy, bad);
        if (!tainted && json_text_is(copy, "of", json_text_at(match, "path")) &&
            access(json_text_at(copy, "path"), R_OK) == 0)
            found = copy;
    }
    return found;
}

static int step_back(struct own_checkpoints *own, const json_t *newest, struct error *err)
{
    bool has_earlier_match = json_array_size(json_at(own->ledger, "matches")) > 1;
    const json_t *copy = has_earlier_match ? NULL : earlier_copy(own, newest);
    /* Starting from nothing would be worse than failing. */
    if (!has_earlier_match && !copy)
        return 0;
    json_object_set_new(own->ledger, "doubted", json_true());
    if (set_aside(own, newest, err) < 0)
        return -1;
    return copy ? file_copy(json_text_at(copy, "path"), json_text_at(copy, "of"), err) : 0;
}

/* The one before it led nowhere either, so the checkpoint may not be to blame. What this may
 * replace is a file that we put there from a copy. */
static int step_forward(struct own_checkpoints *own, struct error *err)
{
    json_t *aside = list_in(own->ledger, "aside");
    const json_t *entry = last_of(aside);
    if (rename(json_text_at(entry, "path"), json_text_at(entry, "of")) < 0)
        return errno == ENOENT ? 0
                               : error_sys(err, "cannot put %s back", json_text_at(entry, "path"));
    xappend(&own->news, "the checkpoint before it led nowhere either, so %s is back in place",
            json_text_at(entry, "of"));
    json_array_remove(aside, json_array_size(aside) - 1);
    return 0;
}

int own_choose(struct own_checkpoints *own, bool failed_early, struct error *err)
{
    find_matches(own);
    json_auto_t *newest = json_incref((json_t *)own_newest(own->ledger));
    bool stuck = newest && json_text_is(newest, "stamp", json_text_at(own->ledger, "used"));
    bool doubted = json_true_at(own->ledger, "doubted");
    json_object_del(own->ledger, "doubted");
    if (stuck && (doubted || failed_early)) {
        if ((doubted ? step_forward(own, err) : step_back(own, newest, err)) < 0)
            return -1;
        find_matches(own);
    }
    json_object_set_new(own->ledger, "used",
                        json_string(json_text_at(own_newest(own->ledger), "stamp")));
    return 0;
}
