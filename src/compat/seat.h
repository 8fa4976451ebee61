/* A seat is a file in a shared directory that one process holds at a time. Its holder keeps
 * rewriting it, so that a seat left by a crash on another host can be told from one in use without
 * locks or a common clock. */
#ifndef COMPAT_SEAT_H
#define COMPAT_SEAT_H

#include "util/error.h"

#include <jansson.h>

struct seat;

/* Sixteen random hexadecimal digits, which the caller frees. */
char *seat_nonce(void);

/* Takes a seat that is free, or one that is `abandoned`: a record from seat_holder, or NULL. If it
 * is held, fails with EEXIST. `record` is published there; its "nonce" must be unique. */
struct seat *seat_take(const char *path, const json_t *record, const json_t *abandoned,
                       struct error *err);

/* The record in a seat, or NULL. Waits until it is known whether its holder is `alive`. */
json_t *seat_holder(const char *path, bool *alive);

/* The record of a living holder of one of `paths`, or NULL. Takes no longer than seat_holder. */
json_t *seat_any_living(const json_t *paths);

/* Has the record gain a "dir" soon, without blocking. Only the first call counts. */
void seat_note_dir(struct seat *seat, const char *dir);

/* Has the seat removed soon, without blocking. */
void seat_vacate(struct seat *seat);

void seat_destroy(struct seat *seat);

#endif
