#include "control/searcher.h"

#include "util/alloc.h"

#include <string.h>

const struct searcher *searcher_find(const char *name)
{
    static const struct searcher *const searchers[] = {&SEARCHER_SINGLE};
    for (size_t i = 0; i < COUNT_OF(searchers); i++)
        if (strcmp(searchers[i]->name, name) == 0)
            return searchers[i];
    return NULL;
}
