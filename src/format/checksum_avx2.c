/* The same hash, built a second time for processors that have AVX2. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("avx2")
#endif

#include "format/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

void checksum_add_avx2(struct checksum *checksum, const void *bytes, size_t size)
{
    if (bytes)
        XXH3_64bits_update((XXH3_state_t *)checksum, bytes, size);
}
