#include "config/words.h"

#include "util/alloc.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

enum { COMPARED_LENGTH_MAX = 64, LISTED_MAX = 40, FAR = INT_MAX / 4 };

bool words_have(const char *words, const char *word)
{
    size_t wanted = strlen(word);
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length == wanted && memcmp(words, word, length) == 0)
            return true;
    }
    return false;
}

json_t *words_set(const char *words)
{
    json_t *set = json_object();
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        json_object_setn_new(set, words, length, json_true());
    }
    return set;
}

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn a into b. */
static int count_edits(const char *a, int a_length, const char *b, int b_length)
{
    int edits[COMPARED_LENGTH_MAX + 1][COMPARED_LENGTH_MAX + 1];
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int fewest = i + j;
            if (i > 0 && j > 0) {
                fewest = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
                fewest = MIN(fewest, edits[i - 1][j - 1] + !alike(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                fewest = MIN(fewest, edits[i - 2][j - 2] + 1);
            edits[i][j] = fewest;
        }
    }
    return edits[a_length][b_length];
}

static int distance(const char *word, const char *name)
{
    int word_length = (int)strnlen(word, COMPARED_LENGTH_MAX + 1);
    int name_length = (int)strnlen(name, COMPARED_LENGTH_MAX + 1);
    if (MAX(word_length, name_length) > COMPARED_LENGTH_MAX)
        return FAR;
    int tolerated = MIN((MAX(word_length, name_length) + 1) / 3, 4);
    int edits = count_edits(word, word_length, name, name_length);
    if (edits <= tolerated)
        return edits;
    bool abbreviates = word_length >= 3 && strcasestr(name, word);
    return abbreviates ? 3 : FAR;
}

const char *words_nearest(const json_t *names, const char *word)
{
    const char *nearest = NULL;
    int least = FAR;
    const char *name;
    json_t *unused;
    json_object_foreach((json_t *)names, name, unused) {
        const char *dot = strrchr(name, '.');
        int whole = distance(word, name);
        int last_part = dot ? distance(word, dot + 1) : FAR;
        if (MIN(whole, last_part) < least) {
            least = MIN(whole, last_part);
            nearest = name;
        }
    }
    return nearest;
}

char *words_listed(const json_t *names)
{
    char *text = xstrdup("");
    int count = 0;
    const char *name;
    json_t *unused;
    json_object_foreach((json_t *)names, name, unused) {
        xappend(&text, "%s%.*s", count ? ", " : "", COMPARED_LENGTH_MAX,
                count < LISTED_MAX ? name : "...");
        if (count++ == LISTED_MAX)
            break;
    }
    return text;
}

char *words_advice(const json_t *names, const char *word)
{
    const char *nearest = words_nearest(names, word);
    if (nearest)
        return xformat("did you mean %s?", nearest);
    AUTO_FREE char *list = words_listed(names);
    return xformat("the choices are %s", list);
}
