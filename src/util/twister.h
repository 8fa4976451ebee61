/* MT19937, drawn from as Determined does, so that a seed gives the same trials in both. */
#ifndef UTIL_TWISTER_H
#define UTIL_TWISTER_H

#include <stdint.h>

enum { TWISTER_WORDS = 624 };

struct twister {
    uint32_t state[TWISTER_WORDS];
    uint64_t drawn; /* words so far: with the seed, all that is needed to get here again */
};

void twister_seed(struct twister *random, uint32_t seed, uint64_t drawn);
uint32_t twister_word(struct twister *random);

/* In [0, 1). */
double twister_unit(struct twister *random);

/* In [0, max]; 0 draws nothing. */
uint64_t twister_up_to(struct twister *random, uint64_t max);

#endif
