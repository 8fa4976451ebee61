#include "config/scalar.h"

#include "config/words.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool made_of(const char *text, const char *characters)
{
    return *text && text[strspn(text, characters)] == '\0';
}

static json_t *integer(const char *text, const char *digits, int base)
{
    errno = 0;
    long long value = strtoll(digits, NULL, base);
    return errno ? json_string(text) : json_integer(value);
}

json_t *scalar_resolve(const char *text)
{
    if (!*text || words_have("~ null Null NULL", text))
        return json_null();
    if (words_have("true True TRUE", text))
        return json_true();
    if (words_have("false False FALSE", text))
        return json_false();

    const char *magnitude = text + (*text == '-' || *text == '+');
    if (words_have(".inf .Inf .INF", magnitude) || words_have(".nan .NaN .NAN", text))
        return json_string(text);
    if (made_of(magnitude, "0123456789"))
        return integer(text, text, 10);
    if (strncmp(text, "0o", 2) == 0 && made_of(text + 2, "01234567"))
        return integer(text, text + 2, 8);
    if (strncmp(text, "0x", 2) == 0 && made_of(text + 2, "0123456789abcdefABCDEF"))
        return integer(text, text + 2, 16);

    /* Over these characters, strtod's grammar is YAML's. */
    if (!made_of(text, "0123456789.eE+-"))
        return NULL;
    char *end;
    errno = 0;
    double value = strtod(text, &end);
    if (*end)
        return NULL;
    return errno && (value == 0 || isinf(value)) ? json_string(text) : json_real(value);
}
