#include "store/journal.h"

#include "store/rundir.h"
#include "util/alloc.h"
#include "util/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { ROLL_BYTES_MIN = 1 << 20 };

/* A line is a JSON object whose last member is the checksum of the bytes before that member. */
#define SUM_FORMAT ",\"sum\":\"%016" PRIx64 "\"}\n"
enum { SUM_BYTES = sizeof ",\"sum\":\"0123456789abcdef\"}\n" - 1 };

struct position {
    int segment;
    int64_t line;
};

struct journal {
    const struct segment_store *store;
    char *dir;
    json_t *leader;
    int epoch;
    int handle; /* of the segment that it writes, or -1 */
    struct position written, accepted;
    size_t snapshot_bytes, record_bytes;
};

static int probe_from(const struct segment_store *store, const char *dir, int newest,
                      struct error *err)
{
    int more;
    while ((more = store->exists(dir, newest + 1, err)) == 1)
        newest++;
    return more < 0 ? -1 : newest;
}

static int find_newest(const struct segment_store *store, const char *dir, struct error *err)
{
    int listed = store->list(dir, err);
    return listed < 0 ? -1 : probe_from(store, dir, listed, err);
}

static json_t *parse_line(const char *line, size_t size, int64_t number)
{
    if (size <= SUM_BYTES)
        return NULL;
    char sum[SUM_BYTES + 1];
    snprintf(sum, sizeof sum, SUM_FORMAT, (uint64_t)XXH3_64bits(line, size - SUM_BYTES));
    if (memcmp(line + size - SUM_BYTES, sum, SUM_BYTES) != 0)
        return NULL;
    json_t *record = json_loadb(line, size, 0, NULL);
    if (json_int64_at(record, "seq") == number)
        return record;
    json_decref(record);
    return NULL;
}

struct replay {
    const struct segment_store *store;
    journal_visit_fn *visit;
    void *context;
    json_t *newest_header;
    struct position reached;
};

static int take_record(struct replay *replay, json_t *record, struct error *err)
{
    if (replay->reached.line > 1)
        return replay->visit(replay->context, record, err);
    if (json_int_at(record, "format") > RUNDIR_FORMAT)
        return error_set(err,
                         "a newer dettrain wrote this run (format %d; this one reads up to %d)",
                         json_int_at(record, "format"), RUNDIR_FORMAT);
    if (!replay->newest_header)
        replay->newest_header = json_incref(record);
    return 0;
}

static int replay_lines(FILE *file, struct replay *replay, struct error *err)
{
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, file)) > 0;) {
        json_auto_t *record = parse_line(line, (size_t)size, replay->reached.line + 1);
        if (!record && line[size - 1] == '\n' && getc(file) != EOF)
            return error_set(err, "damaged, and more follows it");
        if (!record)
            break;
        replay->reached.line++;
        if (take_record(replay, record, err) < 0) {
            replay->reached.line--;
            return -1;
        }
    }
    if (ferror(file))
        return error_sys(err, "cannot be read");
    return replay->reached.line ? 0 : error_set(err, "the header is damaged");
}

/* A segment with no snapshot was claimed by an agent that never acted. */
static int replay_from(const char *dir, int segment, struct replay *replay, struct error *err)
{
    for (; segment > 0 && replay->reached.line < 2; segment--) {
        AUTO_FREE char *path = segment_path(dir, segment);
        FILE *file = replay->store->read(dir, segment, err);
        if (!file)
            return -1;
        replay->reached = (struct position){segment, 0};
        struct error cause;
        int result = replay_lines(file, replay, &cause);
        fclose(file);
        if (result < 0)
            return error_set(err, "%s:%" PRId64 ": %s", path, replay->reached.line + 1, cause.text);
    }
    return 0;
}

int journal_read_in(const struct segment_store *store, const char *dir, journal_visit_fn *visit,
                    void *context, struct journal_tip *tip, struct error *err)
{
    *tip = (struct journal_tip){0};
    struct replay replay = {.store = store, .visit = visit, .context = context};
    int newest = find_newest(store, dir, err);
    if (newest < 0 || replay_from(dir, newest, &replay, err) < 0) {
        json_decref(replay.newest_header);
        return -1;
    }
    *tip = (struct journal_tip){newest, replay.newest_header};
    return 0;
}

int journal_peek_in(const struct segment_store *store, const char *dir, struct journal_tip *tip,
                    struct error *err)
{
    int newest =
        tip->header ? probe_from(store, dir, tip->segment, err) : find_newest(store, dir, err);
    if (newest < 0 || (tip->header && newest == tip->segment))
        return newest < 0 ? -1 : 0;
    AUTO_FREE char *path = segment_path(dir, newest);
    FILE *file = store->read(dir, newest, err);
    if (!file)
        return -1;
    AUTO_FREE char *line = NULL;
    ssize_t size = getline(&line, &(size_t){0}, file);
    fclose(file);
    json_t *header = size > 0 ? parse_line(line, (size_t)size, 1) : NULL;
    if (!header)
        return error_set(err, "%s: the header is damaged", path);
    json_decref(tip->header);
    *tip = (struct journal_tip){newest, header};
    return 0;
}

static void encode_line(struct journal *journal, const json_t *record, FILE *out)
{
    AUTO_FREE char *members = json_to_text(record, 0);
    AUTO_FREE char *line = xformat("{\"seq\":%" PRId64 ",%s", ++journal->written.line, members + 1);
    size_t size = strlen(line) - 1;
    fwrite(line, 1, size, out);
    fprintf(out, SUM_FORMAT, (uint64_t)XXH3_64bits(line, size));
}

static char *encode(struct journal *journal, const json_t *records, size_t *size)
{
    char *text = NULL;
    FILE *out = open_memstream(&text, size);
    JSON_EACH(record, records)
        encode_line(journal, record, out);
    fclose(out);
    return text;
}

static void close_segment(const struct journal *journal)
{
    if (journal->handle >= 0)
        journal->store->close(journal->handle);
}

static int open_next_segment(struct journal *journal, struct error *err)
{
    journal->written = (struct position){journal->written.segment + 1, 0};
    json_auto_t *lines =
        json_pack("[{ss sf si si sO}]", "type", "segment", "time", journal->store->time_s(),
                  "format", RUNDIR_FORMAT, "epoch", journal->epoch, "leader", journal->leader);
    size_t size;
    AUTO_FREE char *text = encode(journal, lines, &size);
    int handle = journal->store->create(journal->dir, journal->written.segment, text, size, err);
    if (handle < 0)
        return errno == EEXIST ? error_set(err, "another start has taken %s", journal->dir) : -1;
    close_segment(journal);
    journal->handle = handle;
    return 0;
}

struct journal *journal_claim_in(const struct segment_store *store, const char *dir, int last,
                                 const json_t *leader, journal_visit_fn *visit, void *context,
                                 struct error *err)
{
    struct journal *journal = xmalloc(sizeof *journal);
    *journal = (struct journal){.store = store,
                                .dir = xstrdup(dir),
                                .leader = json_deep_copy(leader),
                                .epoch = last + 1,
                                .handle = -1,
                                .written.segment = last};
    struct replay replay = {.store = store, .visit = visit, .context = context};
    bool failed = open_next_segment(journal, err) < 0 || replay_from(dir, last, &replay, err) < 0;
    json_decref(replay.newest_header);
    journal->accepted = replay.reached;
    if (!failed)
        return journal;
    journal_close(journal);
    return NULL;
}

int journal_check_lead(const struct journal *journal, struct error *err)
{
    int succeeded = journal->store->exists(journal->dir, journal->written.segment + 1, err);
    if (succeeded != 1)
        return succeeded;
    errno = EEXIST;
    return error_set(err, "another agent has taken over %s", journal->dir);
}

int journal_commit(struct journal *journal, const json_t *records, struct error *err)
{
    size_t size;
    AUTO_FREE char *text = encode(journal, records, &size);
    if (journal->store->append(journal->handle, text, size) < 0)
        return error_sys(err, "cannot write the journal in %s", journal->dir);
    journal->record_bytes += size;
    return journal_check_lead(journal, err);
}

int journal_begin(struct journal *journal, const json_t *state, struct error *err)
{
    json_auto_t *lines = json_pack("[{ss s{si sI} sO}]", "type", "snapshot", "accepted", "segment",
                                   journal->accepted.segment, "seq",
                                   (json_int_t)journal->accepted.line, "state", state);
    journal->record_bytes = 0;
    int result = journal_commit(journal, lines, err);
    journal->snapshot_bytes = journal->record_bytes;
    journal->record_bytes = 0;
    return result;
}

int journal_roll(struct journal *journal, const json_t *state, struct error *err)
{
    journal->accepted = journal->written;
    return open_next_segment(journal, err) < 0 ? -1 : journal_begin(journal, state, err);
}

bool journal_wants_roll(const struct journal *journal)
{
    return journal->record_bytes > ROLL_BYTES_MIN &&
           journal->record_bytes > journal->snapshot_bytes;
}

int journal_epoch(const struct journal *journal)
{
    return journal->epoch;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    close_segment(journal);
    json_decref(journal->leader);
    release_memory(&journal->dir);
    release_memory(&journal);
}

int journal_read(const char *dir, journal_visit_fn *visit, void *context, struct journal_tip *tip,
                 struct error *err)
{
    return journal_read_in(&SEGMENT_FILES, dir, visit, context, tip, err);
}

int journal_peek(const char *dir, struct journal_tip *tip, struct error *err)
{
    return journal_peek_in(&SEGMENT_FILES, dir, tip, err);
}

struct journal *journal_claim(const char *dir, int last, const json_t *leader,
                              journal_visit_fn *visit, void *context, struct error *err)
{
    return journal_claim_in(&SEGMENT_FILES, dir, last, leader, visit, context, err);
}
