#include "format/checksum.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

struct checksum {
    XXH3_state_t state;
};

struct checksum *checksum_create(void)
{
    struct checksum *checksum = aligned_alloc(_Alignof(struct checksum), sizeof *checksum);
    if (checksum)
        XXH3_64bits_reset(&checksum->state);
    return checksum;
}

void checksum_add(struct checksum *checksum, const void *bytes, size_t size)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        checksum_add_avx2(checksum, bytes, size);
        return;
    }
#endif
    if (bytes)
        XXH3_64bits_update(&checksum->state, bytes, size);
}

uint64_t checksum_take(struct checksum *checksum)
{
    uint64_t sum = XXH3_64bits_digest(&checksum->state);
    XXH3_64bits_reset(&checksum->state);
    return sum;
}

void checksum_take_text(struct checksum *checksum, checksum_text text)
{
    snprintf(text, sizeof(checksum_text), "%016" PRIx64, checksum_take(checksum));
}
