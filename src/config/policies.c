#include "config/policies.h"

#include "util/json.h"

pcre2_code *pattern_compile(const char *pattern, struct error *err)
{
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, &code, &offset, NULL);
    if (!compiled) {
        PCRE2_UCHAR message[200];
        pcre2_get_error_message(code, message, sizeof message);
        error_set(err, "%s, at character %zu", (const char *)message, offset);
    }
    return compiled;
}

static json_t *resolve_pattern(const struct key *key, const struct field *field, struct error *err)
{
    json_auto_t *text = kind_name(key, field, err);
    struct error problem;
    pcre2_code *compiled = text ? pattern_compile(json_string_value(text), &problem) : NULL;
    if (text && !compiled)
        return field_refuse(field, err, "is not a regular expression: %s", problem.text);
    pcre2_code_free(compiled);
    return json_incref(text);
}

/* Older configs write it as {type: ACTION}. */
static json_t *resolve_action(const struct field *field, struct error *err)
{
    struct field type = field_member(field, "type");
    if (!field_is_set(field))
        return json_null();
    return field_choice(json_is_object(field->value) ? &type : field, "cancel_retries exclude_node",
                        err);
}

static json_t *resolve_policy(const struct key *key, const struct field *policy, struct error *err)
{
    if (!json_is_object(policy->value))
        return field_expect(policy, err, "a map of name, pattern and action");
    if (field_check_keys(policy, "name pattern action", err) < 0)
        return NULL;
    struct field name = field_member(policy, "name");
    struct field pattern = field_member(policy, "pattern");
    struct field action = field_member(policy, "action");
    json_auto_t *checked_pattern = resolve_pattern(key, &pattern, err);
    json_auto_t *checked_action = checked_pattern ? resolve_action(&action, err) : NULL;
    if (!checked_action)
        return NULL;
    return json_pack("{so sO sO}", "name",
                     field_is_set(&name) ? kind_name(key, &name, err)
                                         : json_incref(checked_pattern),
                     "pattern", checked_pattern, "action", checked_action);
}

json_t *kind_log_policies(const struct key *key, const struct field *field, struct error *err)
{
    if (!json_is_array(field->value))
        return field_expect(field, err, "a list of {name, pattern, action}");
    json_auto_t *policies = json_array();
    for (size_t i = 0; i < json_array_size(field->value); i++) {
        struct field item = field_item(field, i);
        if (json_array_append_new(policies, resolve_policy(key, &item, err)) < 0)
            return NULL;
    }
    return json_incref(policies);
}

json_t *kind_metric_patterns(const struct key *key, const struct field *field, struct error *err)
{
    if (!json_is_object(field->value))
        return field_expect(field, err, "a map from a metric's name to a pattern");
    json_auto_t *patterns = json_object();
    const char *name;
    json_t *unused;
    json_object_foreach(field->value, name, unused) {
        struct field member = field_member(field, name);
        if (json_object_set_new(patterns, name, resolve_pattern(key, &member, err)) < 0)
            return NULL;
    }
    return json_incref(patterns);
}
