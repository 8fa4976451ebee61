#include "config/kinds.h"

#include "config/scalar.h"
#include "config/template.h"
#include "util/alloc.h"

#include <arpa/inet.h>
#include <math.h>
#include <signal.h>
#include <string.h>

json_t *kind_boolean(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    if (!json_is_boolean(field->value))
        return field_expect(field, err, "true or false");
    return json_incref(field->value);
}

json_t *kind_integer(const struct key *key, const struct field *field, struct error *err)
{
    return field_integer(field, key->min, key->max, err);
}

json_t *kind_choice(const struct key *key, const struct field *field, struct error *err)
{
    return field_choice(field, key->choices, err);
}

json_t *kind_map(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    if (!json_is_object(field->value))
        return field_expect(field, err, "a map");
    return field_anything(field, err);
}

json_t *kind_text(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    const char *text = field_text(field);
    if (!text || (!*text && !field_is_set(field)))
        return field_expect(field, err, "text");
    return json_string(text);
}

json_t *kind_name(const struct key *key, const struct field *field, struct error *err)
{
    const char *text = field_text(field);
    if (text && !text[strspn(text, " \t\n")])
        return field_refuse(field, err, "must not be empty");
    return kind_text(key, field, err);
}

/* A lone value counts as a list of one. */
static json_t *list_of(kind_resolver *resolve, const struct key *key, const struct field *field,
                       struct error *err)
{
    if (!json_is_array(field->value))
        return json_pack("[o]", resolve(key, field, err));
    json_auto_t *list = json_array();
    for (size_t i = 0; i < json_array_size(field->value); i++) {
        struct field item = field_item(field, i);
        if (json_array_append_new(list, resolve(key, &item, err)) < 0)
            return NULL;
    }
    return json_incref(list);
}

json_t *kind_names(const struct key *key, const struct field *field, struct error *err)
{
    return list_of(kind_name, key, field, err);
}

static bool is_cidr(const char *text)
{
    AUTO_FREE char *copy = xstrdup(text);
    char *bits = copy;
    const char *address = strsep(&bits, "/");
    bool is_ipv6 = strchr(address, ':');
    struct in6_addr unused;
    return inet_pton(is_ipv6 ? AF_INET6 : AF_INET, address, &unused) == 1 && *bits &&
           !bits[strspn(bits, "0123456789")] && strtol(bits, NULL, 10) <= (is_ipv6 ? 128 : 32);
}

static json_t *interface(const struct key *key, const struct field *field, struct error *err)
{
    const char *text = field_text(field);
    if (text && (strpbrk(text, ", ") || (strchr(text, '/') && !is_cidr(text))))
        return field_expect(field, err, "one name such as ib0, or one network such as 10.1.0.0/16");
    return kind_name(key, field, err);
}

json_t *kind_interfaces(const struct key *key, const struct field *field, struct error *err)
{
    return list_of(interface, key, field, err);
}

static json_t *argument(const struct key *key, const struct field *field, struct error *err)
{
    if (json_string_length(field->value) >= ARGUMENT_BYTES_MAX)
        return field_refuse(field, err, "is longer than the %d KiB that Linux allows an argument",
                            ARGUMENT_BYTES_MAX >> 10);
    return kind_text(key, field, err);
}

json_t *kind_argv(const struct key *key, const struct field *field, struct error *err)
{
    if (!json_is_array(field->value))
        return field_expect(field, err, "a list such as [program, argument]");
    struct field program = field_item(field, 0);
    json_auto_t *name = program.value ? kind_name(key, &program, err) : json_null();
    return name ? list_of(argument, key, field, err) : NULL;
}

json_t *kind_command(const struct key *key, const struct field *field, struct error *err)
{
    if (json_is_object(field->value))
        return field_expect(field, err, "text or a list");
    if (json_array_size(field->value) > 0)
        return kind_argv(key, field, err);
    if (json_is_array(field->value))
        return field_refuse(field, err, "must not be empty");
    json_auto_t *name = kind_name(key, field, err);
    return name ? argument(key, field, err) : NULL;
}

json_t *kind_length(const struct key *key, const struct field *field, struct error *err)
{
    if (!json_is_object(field->value))
        return field_expect(field, err, "{batches: N}, {records: N} or {epochs: N}");
    if (field_check_keys(field, "batches records epochs", err) < 0)
        return NULL;
    if (json_object_size(field->value) != 1)
        return field_refuse(field, err, "needs exactly one of batches, records and epochs");
    struct field count = field_member(field, json_object_iter_key(json_object_iter(field->value)));
    return json_pack("{s:o}", count.key, kind_integer(key, &count, err));
}

json_t *kind_length_or_batches(const struct key *key, const struct field *field, struct error *err)
{
    if (json_is_number(field->value))
        return json_pack("{s:o}", "batches", kind_integer(key, field, err));
    return kind_length(key, field, err);
}

/* 0 if `text` is not a number and a unit. */
static double parse_seconds(const char *text)
{
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"ms", 0.001}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}};

    int length = (int)strspn(text, "0123456789.");
    AUTO_FREE char *digits = xformat("%.*s", length, text);
    json_auto_t *count = scalar_resolve(digits);
    const char *unit = text + length + (text[length] == ' ');
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strcmp(unit, units[i].name) == 0)
            return json_number_value(count) * units[i].seconds;
    return 0;
}

json_t *kind_duration(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    const char *text = json_string_value(field->value);
    double seconds = text ? parse_seconds(text) : json_number_value(field->value);
    if (seconds <= 0)
        return field_expect(field, err, "a time above zero, such as 90s, 10m or 1.5h");
    if (seconds > 365 * 86400)
        return field_expect(field, err, "at most 365d");
    return seconds == trunc(seconds) ? json_integer((json_int_t)seconds) : json_real(seconds);
}

static const struct {
    const char *name;
    int number;
} signals[] = {
    {"TERM", SIGTERM}, {"INT", SIGINT},   {"HUP", SIGHUP},   {"QUIT", SIGQUIT}, {"USR1", SIGUSR1},
    {"USR2", SIGUSR2}, {"ALRM", SIGALRM}, {"XCPU", SIGXCPU}, {"KILL", SIGKILL},
};

int signal_number(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (strcasecmp(name, signals[i].name) == 0)
            return signals[i].number;
    return 0;
}

json_t *kind_signal(const struct key *key, const struct field *field, struct error *err)
{
    (void)key;
    const char *name = json_string_value(field->value);
    if (name && strncasecmp(name, "SIG", 3) == 0)
        name += 3;
    json_int_t number = name ? signal_number(name) : json_integer_value(field->value);
    AUTO_FREE char *list = NULL;
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        if (signals[i].number == number)
            return json_string(signals[i].name);
        xappend(&list, "%s%s", i ? ", " : "", signals[i].name);
    }
    return field_expect(field, err, "one of %s", list);
}
