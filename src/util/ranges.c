#include "util/ranges.h"

#include "util/alloc.h"

enum { RANGES_SHOWN_MAX = 32 };

char *ranges_name(const char *noun, const bool *chosen, int count)
{
    AUTO_FREE char *list = NULL;
    int members = 0;
    for (int first = 0, ranges = 0; first < count; first++) {
        if (!chosen[first])
            continue;
        int last = first;
        while (last + 1 < count && chosen[last + 1])
            last++;
        if (++ranges <= RANGES_SHOWN_MAX)
            xappend(&list, last > first ? "%s%d-%d" : "%s%d", list ? ", " : "", first, last);
        else if (ranges == RANGES_SHOWN_MAX + 1)
            xappend(&list, " and more");
        members += last - first + 1;
        first = last;
    }
    return members ? xformat("%s%s %s", noun, members > 1 ? "s" : "", list) : NULL;
}
