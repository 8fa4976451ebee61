#include "store/rundir.h"

#include "util/alloc.h"
#include "util/file.h"
#include "util/json.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>

enum { NAME_BYTES_MAX = 64, PULSE_BYTES_MAX = 64 << 20 };

/* The journal comes first: it marks the directory as ours. */
static const char *const SUBDIRS[] = {"journal", "metrics", "logs", "checkpoints", "trials"};

static bool exists(const char *dir, const char *name)
{
    AUTO_FREE char *path = xformat("%s/%s", dir, name);
    return access(path, F_OK) == 0;
}

bool rundir_holds_run(const char *dir)
{
    return exists(dir, "journal");
}

/* Hidden names of ours, such as those of the rendezvous, do not count. */
static bool has_files(const char *path)
{
    DIR *dir = opendir(path);
    const struct dirent *entry = NULL;
    while (dir && (entry = readdir(dir)) &&
           (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
            strncmp(entry->d_name, ".dettrain-", strlen(".dettrain-")) == 0))
        continue;
    if (dir)
        closedir(dir);
    return entry != NULL;
}

static int adopt(const char *dir, struct error *err)
{
    /* A directory that the user also keeps other things in keeps its mode. */
    if (!has_files(dir))
        return chmod(dir, 0700) < 0 ? error_sys(err, "cannot make %s private", dir) : 0;
    const char *clash = exists(dir, "key") ? "key" : NULL;
    for (size_t i = 1; i < COUNT_OF(SUBDIRS); i++)
        if (exists(dir, SUBDIRS[i]))
            clash = SUBDIRS[i];
    if (clash && !rundir_holds_run(dir))
        return error_set(err,
                         "%s is not a run directory, and already has a \"%s\"; give -o another",
                         dir, clash);
    return 0;
}

static int make_key(const char *dir, struct error *err)
{
    unsigned char key[RUNDIR_KEY_BYTES];
    if (getentropy(key, sizeof key) < 0)
        return error_sys(err, "cannot make a key");
    AUTO_FREE char *path = xformat("%s/key", dir);
    if (file_publish(path, key, sizeof key, FILE_DURABLE | FILE_EXCLUSIVE, err) < 0)
        return errno == EEXIST ? 0 : -1;
    return file_sync_parent(dir, err);
}

static int furnish(const char *dir, struct error *err)
{
    struct stat status;
    if (stat(dir, &status) < 0 || !S_ISDIR(status.st_mode))
        return error_set(err, "%s is not a directory", dir);
    if (status.st_uid != geteuid())
        return error_set(err, "%s belongs to another user; give -o a directory of your own", dir);
    json_auto_t *as_text = json_string(dir);
    if (!as_text)
        return error_set(err, "the path %s is not UTF-8", dir);
    if (!rundir_holds_run(dir) && adopt(dir, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(SUBDIRS); i++) {
        AUTO_FREE char *path = xformat("%s/%s", dir, SUBDIRS[i]);
        if (mkdir(path, 0700) < 0 && errno != EEXIST)
            return error_sys(err, "cannot create %s", path);
    }
    return exists(dir, "key") ? 0 : make_key(dir, err);
}

char *rundir_prepare(const char *path, struct error *err)
{
    if (file_make_dirs(path, err) < 0)
        return NULL;
    char *dir = realpath(path, NULL);
    if (!dir)
        error_sys(err, "cannot use %s", path);
    else if (furnish(dir, err) == 0)
        return dir;
    free(dir);
    return NULL;
}

static char *stem_for(const char *name, const char *job)
{
    char plain[NAME_BYTES_MAX + 1] = {0};
    for (size_t i = 0; name[i] && i < NAME_BYTES_MAX; i++)
        plain[i] = isalnum((unsigned char)name[i]) || (i && strchr("-.", name[i])) ? name[i] : '_';
    char when[32];
    struct tm local;
    strftime(when, sizeof when, "%Y%m%d-%H%M%S", localtime_r(&(time_t){time(NULL)}, &local));
    return xformat("%s/%s-%s", RUNDIR_DEFAULT_PARENT, plain, job ? job : when);
}

/* The file .dettrain-job-N in a directory says that incarnation N of its job has taken it. */
static int take_for_job(const char *dir, int incarnation, const char *identity, struct error *err)
{
    AUTO_FREE char *path = xformat("%s/.dettrain-job-%d", dir, incarnation);
    return file_publish(path, identity, strlen(identity), FILE_EXCLUSIVE | FILE_DURABLE, err);
}

static bool was_taken_before(const char *dir, int incarnation, const char *identity)
{
    while (incarnation-- > 0) {
        AUTO_FREE char *path = xformat("%s/.dettrain-job-%d", dir, incarnation);
        AUTO_FREE char *earlier = file_read(path, 1024, NULL, NULL);
        if (earlier)
            return strcmp(earlier, identity) == 0;
    }
    return false;
}

char *rundir_choose(const char *name, const char *job, int incarnation, uint64_t fingerprint,
                    struct error *err)
{
    if (file_make_dirs(RUNDIR_DEFAULT_PARENT, err) < 0)
        return NULL;
    AUTO_FREE char *stem = stem_for(name, job);
    AUTO_FREE char *identity = xformat("%016" PRIx64 "\n", fingerprint);
    for (int n = 1;; n++) {
        AUTO_FREE char *dir = n == 1 ? xstrdup(stem) : xformat("%s.%d", stem, n);
        bool created = mkdir(dir, 0700) == 0;
        if (!created && errno != EEXIST) {
            error_sys(err, "cannot create %s", dir);
            return NULL;
        }
        if (!created && !was_taken_before(dir, incarnation, identity))
            continue;
        if (!job || take_for_job(dir, incarnation, identity, err) == 0)
            return xstrdup(dir);
        if (errno != EEXIST)
            return NULL;
    }
}

int rundir_read_key(const char *dir, unsigned char key[RUNDIR_KEY_BYTES], struct error *err)
{
    AUTO_FREE char *path = xformat("%s/key", dir);
    file_refresh_parent(dir);
    file_refresh_parent(path);
    size_t size;
    AUTO_FREE char *bytes = file_read_own(path, RUNDIR_KEY_BYTES, &size, err);
    if (!bytes)
        return -1;
    if (size != RUNDIR_KEY_BYTES)
        return error_set(err, "%s is damaged; remove it, and the next start makes another", path);
    memcpy(key, bytes, size);
    return 0;
}

char *rundir_trial_path(const char *dir, int trial)
{
    return xformat("%s/trials/%d", dir, trial);
}

bool rundir_trial_has_files(const char *dir, int trial)
{
    AUTO_FREE char *path = rundir_trial_path(dir, trial);
    return has_files(path);
}

int rundir_write_pulse(const char *dir, const json_t *pulse, struct error *err)
{
    AUTO_FREE char *path = xformat("%s/journal/pulse.json", dir);
    AUTO_FREE char *text = json_to_text(pulse, 0);
    return file_publish(path, text, strlen(text), 0, err);
}

json_t *rundir_read_pulse(const char *dir)
{
    AUTO_FREE char *path = xformat("%s/journal/pulse.json", dir);
    file_refresh_parent(path);
    AUTO_FREE char *text = file_read(path, PULSE_BYTES_MAX, NULL, NULL);
    return text ? json_loads(text, 0, NULL) : NULL;
}

int rundir_post_request(const char *dir, const json_t *request, struct error *err)
{
    AUTO_FREE char *path = xformat("%s/journal/stop.json", dir);
    AUTO_FREE char *text = json_to_text(request, 0);
    return file_publish(path, text, strlen(text), FILE_EXCLUSIVE, err);
}

json_t *rundir_take_request(const char *dir)
{
    AUTO_FREE char *path = xformat("%s/journal/stop.json", dir);
    AUTO_FREE char *text = file_read_own(path, 1024, NULL, NULL);
    return text && unlink(path) == 0 ? json_loads(text, 0, NULL) : NULL;
}
