#include "disk.h"

#include "faults.h"
#include "scenario.h"
#include "util/alloc.h"
#include "util/json.h"

#include <string.h>

struct segment {
    const struct host *writer;
    double created_s;
    char *text;
    size_t size, synced;
};

static struct disk {
    struct segment *segments;
    int count;
    struct pulse pulse;
    json_t *drafts, *checkpoints; /* by "TRIAL/NAME": parts by first rank; {parts, manifest} */
} * disk;

static void clear(void *context)
{
    (void)context;
    for (int i = 0; i < disk->count; i++)
        free(disk->segments[i].text);
    free(disk->segments);
}

void disk_begin(void)
{
    disk = allocate(sizeof *disk, clear);
    disk->drafts = retain(json_object());
    disk->checkpoints = retain(json_object());
}

int disk_newest_segment(void)
{
    return disk->count;
}

/* A request's way to the server. One whose host dies meanwhile does nothing. */
static int reach(struct error *err)
{
    lane_sleep(between(0, scenario.disk_latency_s));
    errno = EIO;
    return lane_host()->dead ? error_set(err, "the process is gone") : 0;
}

static int reach_to_write(struct error *err)
{
    struct host *host = lane_host();
    faults_tempt(host);
    if (reach(err) < 0)
        return -1;
    if (!host->failing_writes)
        return 0;
    host->failing_writes--;
    errno = ENOSPC;
    return error_sys(err, "cannot write");
}

static int list_segments(const char *dir, struct error *err)
{
    (void)dir;
    return reach(err) < 0 ? -1 : one_in(2) ? disk->count : pick(0, disk->count);
}

static int has_segment(const char *dir, int number, struct error *err)
{
    (void)dir;
    if (reach(err) < 0)
        return -1;
    double cached_s = scenario.lie == LIE_CACHED_LOOKUP ? scenario.timeout_s / 4 : 0;
    return number <= disk->count && disk->segments[number - 1].created_s + cached_s <= now_s();
}

static FILE *read_segment(const char *dir, int number, struct error *err)
{
    (void)dir;
    if (reach(err) < 0)
        return NULL;
    if (number < 1 || number > disk->count) {
        error_set(err, "there is no segment %d", number);
        return NULL;
    }
    const struct segment *segment = &disk->segments[number - 1];
    return fmemopen(segment->text, segment->size, "r");
}

static void extend(struct segment *segment, const char *text, size_t size)
{
    segment->text = xreallocarray(segment->text, segment->size + size, 1);
    memcpy(segment->text + segment->size, text, size);
    segment->size += size;
}

static int create_segment(const char *dir, int number, const char *text, size_t size,
                          struct error *err)
{
    (void)dir;
    if (reach_to_write(err) < 0)
        return -1;
    errno = EEXIST;
    if (number <= disk->count)
        return error_sys(err, "cannot create segment %d", number);
    REQUIRE(number == disk->count + 1, "segment %d leaves a gap", number);
    trace(lane_host(), "creates segment %d", number);
    disk->segments = xgrow(disk->segments, (size_t)disk->count, sizeof *disk->segments);
    disk->segments[disk->count] =
        (struct segment){.writer = lane_host(), .created_s = now_s(), .synced = size};
    extend(&disk->segments[disk->count], text, size);
    return disk->count++;
}

/* Readers may see the text in two pieces, and before it is durable. */
static int append_to_segment(int handle, const char *text, size_t size)
{
    size_t cut = (size_t)pick(0, (int)size);
    if (reach_to_write(NULL) < 0)
        return -1;
    extend(&disk->segments[handle], text, cut);
    if (reach_to_write(NULL) < 0)
        return -1;
    extend(&disk->segments[handle], text + cut, size - cut);
    if (reach_to_write(NULL) < 0)
        return -1;
    struct segment *segment = &disk->segments[handle];
    segment->synced = segment->size - (scenario.lie == LIE_EARLY_SYNC ? size : 0);
    return 0;
}

static void close_segment(int handle)
{
    REQUIRE(handle >= 0 && handle < disk->count, "a segment that was never opened is closed");
}

const struct segment_store DISK_SEGMENTS = {
    .list = list_segments,
    .exists = has_segment,
    .read = read_segment,
    .create = create_segment,
    .append = append_to_segment,
    .close = close_segment,
    .time_s = now_s,
};

void disk_lose_power(const struct host *host)
{
    for (int i = 0; i < disk->count; i++) {
        struct segment *segment = &disk->segments[i];
        if (segment->writer != host)
            continue;
        size_t kept = (size_t)pick((int)segment->synced, (int)segment->size);
        /* The file's length may have reached the disk without its content. */
        if (one_in(2))
            memset(segment->text + kept, 0, segment->size - kept);
        else
            segment->size = kept;
    }
}

struct pulse disk_read_pulse(void)
{
    reach(NULL);
    return disk->pulse;
}

void disk_write_pulse(int epoch)
{
    if (reach(NULL) == 0)
        disk->pulse = (struct pulse){epoch, now_s()};
}

static char *key_of(int trial, const char *name)
{
    return xformat("%d/%s", trial, name);
}

static char *key_in(const json_t *command)
{
    return key_of(json_int_at(command, "trial"), json_text_at(command, "name"));
}

bool disk_write_part(const json_t *command, json_t *part)
{
    lane_sleep(between(0, scenario.write_s));
    if (reach_to_write(NULL) < 0)
        return false;
    AUTO_FREE char *key = key_in(command);
    AUTO_FREE char *file = xformat("%d", json_int_at(part, "first_rank"));
    if (!json_object_get(disk->drafts, key))
        json_object_set_new(disk->drafts, key, json_object());
    json_object_set(json_object_get(disk->drafts, key), file, part);
    return true;
}

bool disk_commit(const json_t *command)
{
    if (reach_to_write(NULL) < 0)
        return false;
    AUTO_FREE char *key = key_in(command);
    if (json_object_get(disk->checkpoints, key))
        return true;
    json_object_set_new(disk->checkpoints, key,
                        json_pack("{sO* sO}", "parts", json_object_get(disk->drafts, key),
                                  "manifest", json_at(command, "contents")));
    json_object_del(disk->drafts, key);
    return true;
}

bool disk_remove(const json_t *command)
{
    if (reach(NULL) < 0)
        return false;
    AUTO_FREE char *key = key_in(command);
    REQUIRE(json_object_del(disk->checkpoints, key) == 0, "%s is removed, but is not there", key);
    return true;
}

int disk_checkpoint_step(int trial, const char *name)
{
    AUTO_FREE char *key = key_of(trial, name);
    const json_t *checkpoint = json_object_get(disk->checkpoints, key);
    int step = json_int_at(checkpoint, "manifest.step");
    int ranks = 0;
    const char *file;
    json_t *part;
    json_object_foreach(json_at(checkpoint, "parts"), file, part)
        ranks += json_int_at(part, "step") == step ? json_int_at(part, "ranks") : 0;
    return checkpoint && ranks == json_int_at(checkpoint, "manifest.ranks") ? step : -1;
}
