/* The journal: numbered segments of checksummed JSON Lines, each with one writer.
 *
 * A segment is a header that names its writer, a snapshot of the state, then records. To lead, an
 * agent claims the next number by link(2), and only then reads the last segment: whatever the old
 * writer appends after that, it finds its successor before it may act. All of this blocks. */
#ifndef STORE_JOURNAL_H
#define STORE_JOURNAL_H

#include "store/segments.h"

#include <jansson.h>

/* Gets a snapshot, then each record after it. */
typedef int journal_visit_fn(void *context, const json_t *record, struct error *err);

struct journal_tip {
    int segment;    /* the newest; 0 if there is none */
    json_t *header; /* its header: {epoch, time, leader}. The caller releases it */
};

/* Replays the journal, which may be live. A torn last line is ignored; other damage is an error. */
int journal_read(const char *dir, journal_visit_fn *visit, void *context, struct journal_tip *tip,
                 struct error *err);

/* Brings `tip`, which may be empty, up to date without replaying or listing anything. */
int journal_peek(const char *dir, struct journal_tip *tip, struct error *err);

struct journal;

/* Becomes the writer after segment `last`, and replays what counts. Fails with EEXIST if another
 * agent came first. Continue with journal_begin. */
struct journal *journal_claim(const char *dir, int last, const json_t *leader,
                              journal_visit_fn *visit, void *context, struct error *err);

/* Each of these returns once the data is durable and this writer is known to have no successor.
 * After a failure the journal can only be closed. */
int journal_begin(struct journal *journal, const json_t *state, struct error *err);
int journal_commit(struct journal *journal, const json_t *records, struct error *err);

/* Starts a new segment from `state`, so that readers need not replay the old one. */
int journal_roll(struct journal *journal, const json_t *state, struct error *err);

/* Whether the records have outgrown their snapshot. */
bool journal_wants_roll(const struct journal *journal);

/* Fails with EEXIST if this writer has a successor, as do the above. */
int journal_check_lead(const struct journal *journal, struct error *err);

/* The first segment of this writer. */
int journal_epoch(const struct journal *journal);

void journal_close(struct journal *journal);

/* The same as above, with the segments kept somewhere other than in files. */
int journal_read_in(const struct segment_store *store, const char *dir, journal_visit_fn *visit,
                    void *context, struct journal_tip *tip, struct error *err);
int journal_peek_in(const struct segment_store *store, const char *dir, struct journal_tip *tip,
                    struct error *err);
struct journal *journal_claim_in(const struct segment_store *store, const char *dir, int last,
                                 const json_t *leader, journal_visit_fn *visit, void *context,
                                 struct error *err);

#endif
