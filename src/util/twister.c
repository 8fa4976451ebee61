#include "util/twister.h"

void twister_seed(struct twister *random, uint32_t seed, uint64_t drawn)
{
    for (uint32_t i = 0; i < TWISTER_WORDS; i++) {
        random->state[i] = seed;
        seed = 1812433253U * (seed ^ (seed >> 30)) + i + 1;
    }
    for (random->drawn = 0; random->drawn < drawn;)
        twister_word(random);
}

uint32_t twister_word(struct twister *random)
{
    uint32_t *state = random->state;
    uint64_t at = random->drawn++ % TWISTER_WORDS;
    uint32_t joined = (state[at] & 0x80000000U) | (state[(at + 1) % TWISTER_WORDS] & 0x7fffffffU);
    state[at] = state[(at + 397) % TWISTER_WORDS] ^ (joined >> 1) ^ (joined & 1 ? 0x9908b0dfU : 0);

    uint32_t word = state[at];
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c5680U;
    word ^= (word << 15) & 0xefc60000U;
    return word ^ (word >> 18);
}

double twister_unit(struct twister *random)
{
    uint64_t high = twister_word(random) >> 5;
    uint64_t low = twister_word(random) >> 6;
    return (double)(high << 26 | low) * 0x1p-53;
}

uint64_t twister_up_to(struct twister *random, uint64_t max)
{
    if (max == 0)
        return 0;
    uint64_t mask = UINT64_MAX >> __builtin_clzll(max);
    for (;;) {
        uint64_t value = twister_word(random);
        if (max > UINT32_MAX)
            value = value << 32 | twister_word(random);
        if ((value & mask) <= max)
            return value & mask;
    }
}
