#ifndef MLP_RANDOM_H
#define MLP_RANDOM_H

#include <stdint.h>

/* Uniform in [-1, 1), from the high bits of Knuth's linear congruential generator. */
static inline float random_signed(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)(*state >> 40) * 0x1p-23F - 1;
}

#endif
