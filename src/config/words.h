/* Sets of names: membership, and the name that a mistyped one was probably meant to be. */
#ifndef CONFIG_WORDS_H
#define CONFIG_WORDS_H

#include <jansson.h>
#include <stdbool.h>

#define NO_BREAK_SPACE "\u00a0"

/* `words` are separated by single spaces. */
bool words_have(const char *words, const char *word);

/* A new object with each of `words` as a key. */
json_t *words_set(const char *words);

/* The key of `names` that is nearest to `word`, the first among equals; NULL if none is near. A
 * dotted name also counts by its last part, so that a key is found at another level. */
const char *words_nearest(const json_t *names, const char *word);

/* "a, b, c", cut short if there are many. The caller frees it. */
char *words_listed(const json_t *names);

/* "did you mean NAME?", or else a list of `names`. The caller frees it. */
char *words_advice(const json_t *names, const char *word);

#endif
