#include "config/variables.h"

#include "config/buffer.h"
#include "config/template.h"
#include "util/alloc.h"
#include "util/json.h"

#include <ctype.h>
#include <string.h>

static size_t name_length(const char *text)
{
    size_t length = 0;
    while (text[length] == '_' || isalnum((unsigned char)text[length]))
        length++;
    return isdigit((unsigned char)*text) ? 0 : length;
}

/* The length of the $A or ${A} at `text`; 0 if there is none. */
static size_t reference_length(const char *text)
{
    if (text[0] != '$')
        return 0;
    bool braced = text[1] == '{';
    size_t length = name_length(text + 1 + braced);
    if (length == 0 || (braced && text[2 + length] != '}'))
        return 0;
    return length + (braced ? 3 : 1);
}

static json_t *checked_setting(const struct field *field, const char *setting, struct error *err)
{
    size_t length = setting ? name_length(setting) : 0;
    if (length == 0 || setting[length] != '=')
        return field_expect(field, err, "NAME=VALUE, with a name of letters, digits and _");
    for (const char *at = setting; (at = strstr(at, "${")); at++)
        if (at[-1] != '\\' && !reference_length(at))
            return field_refuse(field, err,
                                "may use $NAME and ${NAME} but no other ${...}; \\$ is a plain $");
    return json_string(setting);
}

static json_t *setting_from_member(const struct field *member, struct error *err)
{
    if (!*member->key || member->key[name_length(member->key)])
        return field_refuse(member, err, "needs a name of letters, digits and _");
    if (!field_text(member))
        return field_expect(member, err, "text");
    AUTO_FREE char *setting = xformat("%s=%s", member->key, field_text(member));
    return checked_setting(member, setting, err);
}

json_t *variables_resolve(const struct field *field, struct error *err)
{
    if (!json_is_array(field->value) && !json_is_object(field->value))
        return field_expect(field, err, "a list of NAME=VALUE, or a map");
    json_auto_t *settings = json_array();
    for (size_t i = 0; i < json_array_size(field->value); i++) {
        struct field item = field_item(field, i);
        if (json_array_append_new(settings, checked_setting(&item, field_text(&item), err)) < 0)
            return NULL;
    }
    const char *name;
    json_t *unused;
    json_object_foreach(field->value, name, unused) {
        struct field member = field_member(field, name);
        if (json_array_append_new(settings, setting_from_member(&member, err)) < 0)
            return NULL;
    }
    return json_incref(settings);
}

json_t *variables_conceal(const json_t *variables)
{
    json_t *concealed = json_array();
    JSON_EACH(variable, variables) {
        const char *setting = json_string_value(variable);
        json_array_append_new(concealed,
                              json_sprintf("%.*s=<hidden>", (int)name_length(setting), setting));
    }
    return concealed;
}

/* A value that refers to itself doubles each time, so growth ends where exec would refuse it. */
static json_t *expand(const char *text, const json_t *env)
{
    struct buffer value;
    buffer_open(&value);
    while (*text && ftell(value.stream) < ARGUMENT_BYTES_MAX) {
        size_t length = reference_length(text);
        if (length == 0) {
            text += text[0] == '\\' && text[1] == '$';
            fputc(*text++, value.stream);
            continue;
        }
        const char *name = text + 1 + (text[1] == '{');
        const char *known = json_string_value(json_object_getn(env, name, name_length(name)));
        fputs(known ? known : "", value.stream);
        text += length;
    }
    return buffer_close(&value);
}

void variables_apply(const json_t *variables, json_t *env)
{
    JSON_EACH(variable, variables) {
        const char *setting = json_string_value(variable);
        size_t length = name_length(setting);
        json_object_setn_new(env, setting, length, expand(setting + length + 1, env));
    }
}
