/* XXH3, compiled in, so that libdettrain needs no further library in a worker's container. */
#ifndef FORMAT_CHECKSUM_H
#define FORMAT_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

typedef char checksum_text[sizeof "0123456789abcdef"];

struct checksum;

/* NULL if memory ran out. free() ends it. */
struct checksum *checksum_create(void);
void checksum_add(struct checksum *checksum, const void *bytes, size_t size);

/* Both give the sum of all that was added, and start anew. */
uint64_t checksum_take(struct checksum *checksum);
void checksum_take_text(struct checksum *checksum, checksum_text text);

/* For checksum_add. */
void checksum_add_avx2(struct checksum *checksum, const void *bytes, size_t size);

#endif
